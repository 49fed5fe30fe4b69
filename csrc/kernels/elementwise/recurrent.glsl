// One step of an LSTM or a GRU, after its matrix products; STEP says which, and in which direction.
// A thread owns one unit of one row, in every gate. All tensors are contiguous, and an absent one has address zero.
#include "lib/layout.glsl"
#include "lib/math.glsl"

#define LSTM 0
#define LSTM_BACKWARD 1
#define GRU 2
#define GRU_BACKWARD 3

#define T DataValue

struct Arguments {
#if STEP == LSTM
  Data input_gates, hidden_gates, input_bias, hidden_bias, old_cell;
  Data hidden, cell, saved;
#elif STEP == LSTM_BACKWARD
  Data hidden_grad, cell_grad, old_cell, cell, saved;
  Data gates_grad, old_cell_grad, unused;
#elif STEP == GRU
  Data input_gates, hidden_gates, input_bias, hidden_bias, old_hidden;
  Data hidden, saved, unused;
#else
  Data hidden_grad, saved, unused0, unused1, unused2;
  Data input_gates_grad, hidden_gates_grad, old_hidden_grad;
#endif
  Divisor width;
  uint count, adds;
};
KERNEL_ARGUMENTS(Arguments);

uint element, row, unit;

// Where this thread's element of a gate lies, in a tensor that holds `gates` of them.
uint64_t place(uint gate, uint gates) { return (uint64_t(row) * gates + gate) * args.width.value + unit; }

T load_or_zero(Data p, uint64_t index) { return p.address == 0 ? T(0) : load(p, index); }

T with_bias(Data values, Data bias, uint gate, uint gates) {
  return load(values, place(gate, gates)) + load_or_zero(bias, uint64_t(gate) * args.width.value + unit);
}

void pass_back(Data old_state_grad, T value) {
  store(old_state_grad, element, args.adds != 0 ? load(old_state_grad, element) + value : value);
}

#define FROM_INPUT(gate, gates) with_bias(args.input_gates, args.input_bias, gate, gates)
#define FROM_HIDDEN(gate, gates) with_bias(args.hidden_gates, args.hidden_bias, gate, gates)

void main() {
  element = group_id().x * THREADS + thread_id();
  if (element >= args.count) return;
  row = element;
  unit = split(row, args.width);

#if STEP == LSTM
  // The gates are input, forget, candidate and output.
  T gates[4];
  UNROLL for (uint i = 0; i < 4; ++i)
    gates[i] = FROM_INPUT(i, 4) + FROM_HIDDEN(i, 4);
  UNROLL for (uint i = 0; i < 4; ++i)
    gates[i] = i == 2 ? tanh(gates[i]) : sigmoid(gates[i]);
  const T cell = gates[1] * load(args.old_cell, element) + gates[0] * gates[2];
  store(args.cell, element, cell);
  store(args.hidden, element, gates[3] * tanh(cell));
  UNROLL for (uint i = 0; i < 4; ++i)
    store(args.saved, place(i, 4), gates[i]);

#elif STEP == LSTM_BACKWARD
  T gates[4];
  UNROLL for (uint i = 0; i < 4; ++i)
    gates[i] = load(args.saved, place(i, 4));
  const T squashed = tanh(load(args.cell, element));
  const T hidden_grad = load_or_zero(args.hidden_grad, element);
  const T cell_grad = load_or_zero(args.cell_grad, element) + hidden_grad * gates[3] * (1 - squashed * squashed);
  const T grads[] = {cell_grad * gates[2], cell_grad * load(args.old_cell, element), cell_grad * gates[0],
                     hidden_grad * squashed};
  pass_back(args.old_cell_grad, cell_grad * gates[1]);
  UNROLL for (uint i = 0; i < 4; ++i) {
    store(args.gates_grad, place(i, 4), grads[i] * (1 - gates[i]) * (i == 2 ? 1 + gates[i] : gates[i]));
  }

#elif STEP == GRU
  const T reset = sigmoid(FROM_INPUT(0, 3) + FROM_HIDDEN(0, 3));
  const T update = sigmoid(FROM_INPUT(1, 3) + FROM_HIDDEN(1, 3));
  const T recalled = FROM_HIDDEN(2, 3);
  const T candidate = tanh(FROM_INPUT(2, 3) + reset * recalled);
  const T old_hidden = load(args.old_hidden, element);
  store(args.hidden, element, candidate + update * (old_hidden - candidate));
  const T saved[] = {reset, update, candidate, old_hidden, recalled};
  UNROLL for (uint i = 0; i < 5; ++i)
    store(args.saved, place(i, 5), saved[i]);

#else
  T saved[5];
  UNROLL for (uint i = 0; i < 5; ++i)
    saved[i] = load(args.saved, place(i, 5));
  const T reset = saved[0], update = saved[1], candidate = saved[2], old_hidden = saved[3], recalled = saved[4];
  const T hidden_grad = load(args.hidden_grad, element);
  const T candidate_grad = hidden_grad * (1 - update) * (1 - candidate * candidate);
  const T grads[] = {candidate_grad * recalled * reset * (1 - reset),
                     hidden_grad * (old_hidden - candidate) * update * (1 - update), candidate_grad};
  pass_back(args.old_hidden_grad, hidden_grad * update);
  UNROLL for (uint i = 0; i < 3; ++i) {
    store(args.input_gates_grad, place(i, 3), grads[i]);
    store(args.hidden_gates_grad, place(i, 3), i == 2 ? grads[i] * reset : grads[i]);
  }
#endif
}
