"""Turns the nodes that Inductor fused into GLSL. `scheduling` is where Inductor calls, and `kernel` joins the parts."""
