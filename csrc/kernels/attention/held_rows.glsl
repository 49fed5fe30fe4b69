// Where the held rows of cooperative.glsl stay between tiles, as HOLDING says. Each place is slower than the one before
// it, and has more room. `held_matrix(slot, i, k)` is matrix i of the team's stack, k matrices along the head.
#define IN_REGISTERS 0
#define IN_SHARED_MEMORY 1
#define IN_PLACE 2

#if HOLDING == IN_REGISTERS

HeldMatrix held[HELD][STACK][DEPTH / INNER];

void hold(const uint slot, Matrix matrix, uint first) {
  UNROLL for (uint i = 0; i < STACK; ++i) {
    ALONG_HEAD for (uint k = 0; k < DEPTH / INNER; ++k) {
      held[slot][i][k] = load_held(matrix, first + team_begin() + i * HEIGHT, k * INNER);
    }
  }
}

HeldMatrix held_matrix(const uint slot, const uint i, uint k) { return held[slot][i][k]; }

#elif HOLDING == IN_SHARED_MEMORY

shared uvec4 held[HELD * BLOCK * PITCH];

// `commit` has the barrier.
void hold(const uint slot, Matrix matrix, uint first) {
  for (uint i = thread_id(); i < BLOCK * ROW_VECTORS; i += THREADS) {
    const uvec2 at = uvec2(i / ROW_VECTORS, i % ROW_VECTORS);
    held[(slot * BLOCK + at.x) * PITCH + at.y] = bits_at(matrix, first + at.x, at.y * 8, 8);
  }
}

HeldMatrix held_matrix(const uint slot, const uint i, uint k) {
  HeldMatrix matrix;
  coopMatLoad(matrix, held, (slot * BLOCK + team_begin() + i * HEIGHT) * PITCH + k * INNER / 8, PITCH, BY_ROWS);
  return matrix;
}

#else

Matrix held[HELD];
uint first_held;

void hold(const uint slot, Matrix matrix, uint first) {
  held[slot] = matrix;
  first_held = first;
}

HeldMatrix held_matrix(const uint slot, const uint i, uint k) {
  return load_held(held[slot], first_held + team_begin() + i * HEIGHT, k * INNER);
}

#endif
