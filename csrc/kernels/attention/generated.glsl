// Opens the GLSL that `torch.compile` writes for FlexAttention. That goes on to define, for a query and a key:
//   float changed_score(captures, score, batch, head, query, key)
//   float score_slope(captures, score, batch, head, query, key)     the derivative of that
//   bool is_visible(captures, batch, head, query, key)
// and CHANGES_SCORES and HAS_SLOPE, which are 0 where the first two do nothing.
#if COOPERATIVE
#include "lib/cooperative.glsl"
#endif
#include "lib/fused.glsl"

// The functions are inlined for every score that a thread holds. So a failed check only leaves this mark.
bool strayed = false;
