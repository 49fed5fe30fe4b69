// What the sparse operators share: finding and matching entries, and delivering results. All work on COO tensors,
// whatever layout the user's have.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace torch_vk::ops {

// On the device of its values. The indices are not checked.
at::Tensor make_coo(const at::Tensor& indices, const at::Tensor& values, c10::IntArrayRef sizes, bool coalesced);

// A COO tensor in the layout of `model`, and with its dtype of indices.
at::Tensor in_layout_of(const at::Tensor& model, const at::Tensor& coo);

// Makes `out` hold `result`, which has its layout. A sparse `out` takes over the result's indices and values.
at::Tensor& deliver(std::string_view name, at::Tensor& out, const at::Tensor& result);

// Each entry's position in the sparse dimensions, were they one.
at::Tensor flat_positions(const at::Tensor& indices, c10::IntArrayRef sizes);

// An index for each sparse dimension. Unlike a flat one, each is checked against its own size.
c10::List<std::optional<at::Tensor>> coordinates(const at::Tensor& coo);

// Entries at equal positions form a group. Groups are numbered in the order of their positions.
struct Groups {
  at::Tensor of_entry;
  int64_t count;
};
Groups group_entries(const at::Tensor& positions);

// Combines the entries at equal indices into one, by "sum" or "prod".
at::Tensor merge_entries(const at::Tensor& coo, std::string_view reduction);

// A tensor with one element for each entry, with dimensions added so that it broadcasts to `values`.
at::Tensor for_values(const at::Tensor& per_entry, const at::Tensor& values);

// The values of a COO tensor at these indices, which are zero where it has no entry, and how many entries are there.
struct Lookup {
  at::Tensor values, counts;
};
Lookup look_up(const at::Tensor& coo, const at::Tensor& indices);

// Every pair of a key and an equal number in `table`, as their positions, in the order of the keys.
struct Matches {
  at::Tensor keys, table;
};
Matches match(const at::Tensor& keys, const at::Tensor& table);

}  // namespace torch_vk::ops
