#include "kernels/launch/tensor_table.h"

#include "backend/tensor.h"
#include "kernels/copy/copy.h"

namespace torch_vk::kernels {
namespace {

// Of each list, for one thread: bytes in flight, against registers.
constexpr int kElements = 8;
constexpr size_t kVectorBytes = 16;
constexpr size_t kHeaderWords = 2;
// More chunks for a group pay for its search of the table, but leave units idle at the end.
constexpr int64_t kMostChunks = 8;
constexpr int64_t kGroupsPerUnit = 16;

uint32_t group_elements(const Launch& launch, at::TensorList tensors) {
  int64_t total = 0;
  for (const at::Tensor& tensor : tensors) total += tensor.numel();
  const int64_t chunk = int64_t{launch.threads()} * kElements;
  const int64_t chunks = total / (chunk * kGroupsPerUnit * launch.capabilities().compute_units);
  return to_uint(chunk * std::clamp<int64_t>(chunks, 1, kMostChunks));
}

void check_member(std::string_view name, const TensorTable::List& list, size_t position, const at::Tensor& first) {
  const at::Tensor& tensor = list.tensors[position];
  TORCH_CHECK(tensor.dtype() == list.tensors[0].dtype(), name,
              ": the tensors of one list must have one dtype, but got ", list.tensors[0].dtype(), " and ",
              tensor.dtype(), ". Group them by dtype.");
  if (list.use == TensorTable::Use::number) {
    TORCH_CHECK(tensor.numel() == 1, name, ": expected a tensor of one element, but got shape ", tensor.sizes());
  } else {
    TORCH_CHECK(tensor.sizes() == first.sizes(), name, ": the tensors at position ", position,
                " must have one shape, but got ", first.sizes(), " and ", tensor.sizes());
  }
}

}  // namespace

bool same_dense_layout(const at::TensorBase& a, const at::TensorBase& b) {
  const c10::IntArrayRef sizes = a.sizes();
  if (sizes != b.sizes()) return false;
  if (a.is_contiguous() && b.is_contiguous()) return true;
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (sizes[dim] > 1 && a.stride(dim) != b.stride(dim)) return false;
  }
  return a.is_non_overlapping_and_dense();
}

TensorTable::TensorTable(Launch& launch, std::string_view operator_name, c10::ArrayRef<List> lists)
    : variant_{.threads = launch.threads()} {
  const size_t count = lists[0].tensors.size();
  TORCH_CHECK(count > 0, operator_name, ": Tensor list must have at least one tensor.");
  size_t narrowest = kVectorBytes;
  for (const List& list : lists) {
    TORCH_CHECK(list.tensors.size() == count, operator_name,
                ": Tensor lists must have the same number of tensors, got ", count, " and ", list.tensors.size());
    variant_.defines.emplace_back(list.name, list.tensors[0].scalar_type());
    if (list.use != Use::number) narrowest = std::min<size_t>(narrowest, list.tensors[0].itemsize());
  }
  variant_.defines.append({{"LISTS", lists.size()},
                           {"ELEMENTS", kElements},
                           {"WIDTH", std::min<size_t>(kVectorBytes / narrowest, kElements)}});

  argument_.count = to_uint(static_cast<int64_t>(count));
  argument_.group_elements = group_elements(launch, lists[0].tensors);
  std::vector<uint64_t> rows(count * (kHeaderWords + lists.size()));
  auto word = rows.begin();
  for (size_t position = 0; position < count; ++position) {
    const at::Tensor& first = lists[0].tensors[position];
    const auto header = std::exchange(word, word + kHeaderWords);
    bool aligned = true;
    for (const List& list : lists) {
      check_member(operator_name, list, position, first);
      const auto declare = [&](const at::Tensor& t) {
        return list.use == Use::write ? launch.write(t) : launch.read(t);
      };
      const at::Tensor& tensor = list.tensors[position];
      const bool fits = list.use == Use::number || same_dense_layout(tensor, first);
      const Address address = fits ? declare(tensor) : declare(stand_in(tensor, first, list.use));
      aligned = aligned && (list.use == Use::number || address % kVectorBytes == 0);
      *word++ = address;
    }
    header[0] = to_uint(groups_) | static_cast<uint64_t>(aligned) << 32;
    header[1] = first.numel();
    groups_ += groups_of(first);
  }
  argument_.rows = launch.table(std::as_bytes(std::span(rows)));
}

at::Tensor TensorTable::stand_in(const at::Tensor& tensor, const at::Tensor& model, Use use) {
  TORCH_CHECK(tensor.is_privateuseone(), "Expected all tensors to be on the same device, but found ", model.device(),
              " and ", tensor.device());
  at::Tensor dense = model.is_non_overlapping_and_dense()
                         ? empty_strided(model.sizes(), model.strides(), tensor.options())
                         : empty(model.sizes(), tensor.options());
  copy(dense, tensor);
  stand_ins_.push_back({.dense = dense, .written = use == Use::write ? &tensor : nullptr});
  return dense;
}

void TensorTable::finish() const {
  for (const StandIn& stand_in : stand_ins_) {
    if (stand_in.written != nullptr) copy(*stand_in.written, stand_in.dense);
  }
}

}  // namespace torch_vk::kernels
