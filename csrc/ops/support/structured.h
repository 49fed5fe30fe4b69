// Registers ATen's structured operators. Their `meta` functions do the checking and shape the outputs,
// so one implementation gives the functional, in-place and `out=` forms.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/TensorMeta.h>
#include <ATen/core/IListRef.h>
#include <torch/library.h>

#include <functional>
#include <tuple>

#include "backend/compat.h"
#include "backend/device.h"

namespace torch_vk::ops {

// Raises the usual error, naming the operator and both devices, unless all are on the device of the first.
// Undefined tensors are passed over.
void check_same_device(std::string_view name, std::initializer_list<const at::TensorBase*> tensors);

namespace detail {

// The outputs of one call, in whichever form it was made.
class Outputs {
 public:
  enum class Form : uint8_t { functional, in_place, out };
  static constexpr size_t kCapacity = 4;

  // `updates_first` says that the operator has an in-place form, so its kernel can write over its first argument.
  Outputs(std::string_view name, Form form, std::array<const at::Tensor*, kCapacity> given = {},
          bool updates_first = false)
      : name_(name), form_(form), updates_first_(updates_first), given_(given) {}

  // With `exact`, the kernel relies on the strides, and gets a stand-in if the given tensor has others.
  void set(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides, const at::TensorOptions& options,
           bool exact);
  const at::Tensor& operator[](size_t index) const {
    return made_[index].defined() || given_[index] == nullptr ? made_[index] : *given_[index];
  }
  // Copies stand-ins to the given tensors.
  void finish() const;
  at::Tensor take(size_t index) { return std::move(made_[index]); }

  // Notes the inputs. Unless the operator is built on TensorIterator, which checks devices itself and lets a number
  // on the CPU pass, all must be on one device.
  void see_all(bool iterates, const auto&... arguments) {
    iterates_ = iterates;
    if (!iterates || form_ != Form::functional) (see(arguments), ...);
  }
  // Gives a stand-in to each output whose writing could race with the reading of an input, or with another output.
  // Returns whether it made any.
  bool separate() { return form_ != Form::functional && separate_given(); }

 private:
  struct Input {
    const c10::TensorImpl* tensor;
    bool in_step;  // Whether an output may be the same view.
  };

  void see(const at::Tensor& tensor);
  void see(const std::optional<at::Tensor>& tensor) { tensor ? see(*tensor) : void(); }
  void see(const at::ITensorListRef& tensors);
  void see(const at::TensorList& tensors) { see(at::ITensorListRef(tensors)); }
  void see(const c10::List<std::optional<at::Tensor>>& tensors);
  void see(const auto& /*other*/) {}
  bool separate_given();

  std::string_view name_;
  Form form_;
  bool updates_first_;
  bool iterates_ = false;
  std::array<const at::Tensor*, kCapacity> given_;
  std::array<at::Tensor, kCapacity> made_;
  c10::SmallVector<Input, 6> inputs_;
  const at::Tensor* first_seen_ = nullptr;
};

template <class Meta>
struct Operator final : Meta {
  explicit Operator(Outputs& outputs) : outputs(outputs) {}

  void set_output_strided(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                          at::TensorOptions options TORCH_VK_NAMES_PARAMETER) override {
    outputs.set(index, sizes, strides, options, /*exact=*/true);
    if constexpr (kIterates) Meta::set_output_raw_strided(index, sizes, strides, options TORCH_VK_NAMES_ARGUMENT);
  }
  void set_output_raw_strided(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                              at::TensorOptions options TORCH_VK_NAMES_PARAMETER) override {
    outputs.set(index, sizes, strides, options, /*exact=*/false);
    if constexpr (kIterates) Meta::set_output_raw_strided(index, sizes, strides, options TORCH_VK_NAMES_ARGUMENT);
  }
  const at::Tensor& maybe_get_output(int64_t index) override { return outputs[index]; }

  static constexpr bool kIterates = std::is_base_of_v<at::TensorIteratorBase, Meta>;
  Outputs& outputs;
};

// `meta` functions take a few types that the dispatcher spells differently.
template <class T>
struct Dispatched {
  using Type = T;
  static T borrow(T value) { return value; }
};
template <>
struct Dispatched<at::OptionalScalarRef> {
  using Type = const std::optional<c10::Scalar>&;
  static at::OptionalScalarRef borrow(Type value) {
    return value ? at::OptionalScalarRef(*value) : at::OptionalScalarRef();
  }
};
template <>
struct Dispatched<at::OptionalTensorRef> {
  using Type = const std::optional<at::Tensor>&;
  static at::OptionalTensorRef borrow(Type value) {
    return value && value->defined() ? at::OptionalTensorRef(*value) : at::OptionalTensorRef();
  }
};
template <>
struct Dispatched<at::IOptTensorListRef> {
  using Type = const c10::List<std::optional<at::Tensor>>&;
  static at::IOptTensorListRef borrow(Type value) { return value; }
};

// "add_.Tensor" for "add.Tensor", or nothing if ATen has no such operator.
std::string in_place_name(std::string_view name);

// Spares these forms of an operator the check for overlap that overlap_guard.h gives all others.
void mark_guarded(const char* out_name, const std::string& in_place_name);

template <size_t, class T>
using Repeat = T;

template <class... Tensors>
auto one_or_tuple(Tensors&&... tensors) -> decltype(auto) {
  if constexpr (sizeof...(Tensors) == 1) {
    return (static_cast<Tensors>(std::forward<Tensors>(tensors)), ...);
  } else {
    return std::tuple<Tensors...>(std::forward<Tensors>(tensors)...);
  }
}

// A template of the signature alone, so that operators which share one also share the dispatcher's wrappers.
template <class Out, size_t... I, class First, class... Rest>
void register_forms(torch::Library& m, const char* name, const char* out_name, std::index_sequence<I...> /*outputs*/,
                    const std::function<void(Outputs&, First, Rest...)>& run) {
  using Form = Outputs::Form;
  constexpr bool kMayUpdate = sizeof...(I) == 1 && std::is_same_v<First, const at::Tensor&>;
  const std::string in_place = kMayUpdate ? in_place_name(name) : "";
  const bool updates = !in_place.empty();
  mark_guarded(out_name, in_place);
  m.impl(name, [name, run](First first, Rest... rest) {
    Outputs outputs(name, Form::functional);
    run(outputs, first, rest...);
    return one_or_tuple(outputs.take(I)...);
  });
  m.impl(out_name, [name, run, updates](First first, Rest... rest, Repeat<I, Out>... out) -> decltype(auto) {
    Outputs outputs(name, Form::out, {&out...}, updates);
    run(outputs, first, rest...);
    outputs.finish();
    return one_or_tuple(out...);
  });
  if constexpr (kMayUpdate) {
    if (updates) {
      m.impl(in_place.c_str(), [name, run](Out self, Rest... rest) -> Out {
        Outputs outputs(name, Form::in_place, {&self}, /*updates_first=*/true);
        run(outputs, self, rest...);
        outputs.finish();
        return self;
      });
    }
  }
}

// `call(op, arguments..., outputs...)` runs after `meta`; what that precomputes, if anything, follows `op`.
template <class Meta, size_t... I, class Call, class Result, class Base, class... Parameters>
void register_structured(torch::Library& m, const char* name, const char* out_name, std::index_sequence<I...> indices,
                         Call call, Result (Base::* /*meta*/)(Parameters...)) {
  const std::function<void(Outputs&, typename Dispatched<Parameters>::Type...)> run =
      [call](Outputs& outputs, typename Dispatched<Parameters>::Type... arguments) {
        outputs.see_all(Operator<Meta>::kIterates, arguments...);
        // `meta` first sees the caller's tensors, so that ATen's errors stand. It runs again if one gets a stand-in.
        while (true) {
          Operator<Meta> op(outputs);
          if constexpr (std::is_void_v<Result>) {
            op.meta(Dispatched<Parameters>::borrow(arguments)...);
            if (!outputs.separate()) return call(op, Dispatched<Parameters>::borrow(arguments)..., outputs[I]...);
          } else {
            const Result precomputed = op.meta(Dispatched<Parameters>::borrow(arguments)...);
            if (!outputs.separate())
              return call(op, precomputed, Dispatched<Parameters>::borrow(arguments)..., outputs[I]...);
          }
        }
      };
  register_forms<at::Tensor&>(m, name, out_name, indices, run);
}

}  // namespace detail

// Registers `name`, `out_name` and the in-place form if there is one. `Meta` is an `at::meta::structured_*` class.
// `implement` takes the arguments of `Meta::meta`, and:
//   - first, for an operator built on TensorIterator, the iterator; the outputs are in that;
//   - for any other, the outputs last, and first whatever `meta` precomputes, if it does.
// An `out=` tensor may have any strides, unless `meta` asks for particular ones. It overlaps no input, except that it
// may be the very same view as an iterator's input, or as the first argument of an operator with an in-place form.
template <class Meta, size_t kOutputs = 1, class Implement>
void structured(torch::Library& m, const char* name, const char* out_name, Implement implement) {
  const auto call = [implement](detail::Operator<Meta>& op, const auto&... all) {
    if constexpr (detail::Operator<Meta>::kIterates) {
      const auto arguments = std::tie(all...);
      [&]<size_t... I>(std::index_sequence<I...>) {
        implement(op, std::get<I>(arguments)...);
      }(std::make_index_sequence<sizeof...(all) - kOutputs>());
    } else {
      implement(all...);
    }
  };
  detail::register_structured<Meta>(m, name, out_name, std::make_index_sequence<kOutputs>(), call, &Meta::meta);
}

// The same for an `at::native::structured_*` class, whose own `impl` reaches us through dispatch stubs.
template <class Native, size_t kOutputs = 1>
void structured(torch::Library& m, const char* name, const char* out_name) {
  const auto call = [](detail::Operator<Native>& op, const auto&... all) { op.impl(all...); };
  detail::register_structured<Native>(m, name, out_name, std::make_index_sequence<kOutputs>(), call, &Native::meta);
}

}  // namespace torch_vk::ops
