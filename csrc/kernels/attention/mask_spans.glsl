// For each band of a mask's rows, the span of columns outside which it is all minus infinity. The rows are queries, or
// keys if TRANSPOSED. Batches and heads that share a mask share its spans.

const uint BAND = 32;

layout(buffer_reference, std430, buffer_reference_align = 8) buffer Span { uvec2 first_and_end; };

Span span_of(uint64_t spans, Operand bias, uint heads, uint rows, uint batch, uint head, uint band) {
  const uint64_t mask = uint64_t(bias.batch_stride != 0 ? batch : 0) * (bias.head_stride != 0 ? heads : 1) +
                        (bias.head_stride != 0 ? head : 0);
  return Span(spans + (mask * ceil_div(rows, BAND) + band) * 8);
}
