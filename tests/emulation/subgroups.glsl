// Subgroups of SUBGROUP_SIZE, whatever the device's own are. Their threads meet in shared memory, at the barriers of
// the whole group, so a kernel must use them where all its threads do.
#if SUBGROUP_SIZE

// A length that is a specialization constant does not count against the emulated device's shared memory.
layout(constant_id = 100) const uint MAILBOXES = THREADS;
shared uvec4 mailboxes[MAILBOXES];

#define emulated_gl_SubgroupID (gl_LocalInvocationID.x / SUBGROUP_SIZE)
#define emulated_gl_SubgroupInvocationID (gl_LocalInvocationID.x % SUBGROUP_SIZE)
#define emulated_subgroupBarrier barrier
#define emulated_subgroupElect() (emulated_gl_SubgroupInvocationID == 0)

void post(uvec4 bits) {
  barrier();
  mailboxes[gl_LocalInvocationID.x] = bits;
  barrier();
}

uvec4 posted_by(uint lane) { return mailboxes[emulated_gl_SubgroupID * SUBGROUP_SIZE + lane]; }

#define FOR_EACH_LANE(end) [[dont_unroll]] for (uint lane = 0; lane < end; ++lane)

// `widen` makes a uvec4 of `x`, and `narrow` takes that back from `bits`.
#define EMULATE_SHUFFLE(Type, widen, narrow)                               \
  Type emulated_subgroupShuffleXor(Type x, uint mask) {                    \
    post(widen);                                                           \
    const uvec4 bits = posted_by(emulated_gl_SubgroupInvocationID ^ mask); \
    return narrow;                                                         \
  }
EMULATE_SHUFFLE(int, uvec4(x), int(bits.x))
EMULATE_SHUFFLE(uint, uvec4(x), bits.x)
EMULATE_SHUFFLE(uvec2, x.xyxy, bits.xy)
EMULATE_SHUFFLE(float, uvec4(floatBitsToUint(x)), uintBitsToFloat(bits.x))
EMULATE_SHUFFLE(vec2, floatBitsToUint(x).xyxy, uintBitsToFloat(bits.xy))

#define EMULATE_FOLD(Type, name, widen, end, combined) \
  Type name(Type x) {                                  \
    post(widen);                                       \
    Type total = Type(0);                              \
    FOR_EACH_LANE(end) {                               \
      const Type other = Type(posted_by(lane));        \
      total = combined;                                \
    }                                                  \
    return total;                                      \
  }
EMULATE_FOLD(uvec2, emulated_subgroupOr, x.xyxy, SUBGROUP_SIZE, total | other)
EMULATE_FOLD(uvec4, emulated_subgroupMax, x, SUBGROUP_SIZE, max(total, other))
EMULATE_FOLD(uvec2, emulated_subgroupExclusiveAdd, x.xyxy, emulated_gl_SubgroupInvocationID, total + other)

uvec4 emulated_subgroupBallot(bool vote) {
  post(uvec4(vote));
  uvec4 votes = uvec4(0);
  FOR_EACH_LANE(SUBGROUP_SIZE) votes[lane / 32] |= posted_by(lane).x << lane % 32;
  return votes;
}

uint votes_below(uvec4 votes, uint end) {
  const ivec4 counts = bitCount(votes & uvec4((u64vec4(1) << clamp(int(end) - ivec4(0, 32, 64, 96), 0, 32)) - 1));
  return counts.x + counts.y + counts.z + counts.w;
}
#define emulated_subgroupBallotBitCount(votes) votes_below(votes, SUBGROUP_SIZE)
#define emulated_subgroupBallotExclusiveBitCount(votes) votes_below(votes, emulated_gl_SubgroupInvocationID)

#endif
