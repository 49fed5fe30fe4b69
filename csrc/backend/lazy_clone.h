// Storages that share their memory until one is written, as `Tensor._lazy_clone` makes them.
#pragma once

namespace torch_vk {

// Gives each of them memory of its own. A graph must never use such memory: a storage that is written moves, which the
// graph would not notice, and a replay writes without asking.
void materialize_lazy_clones();

}  // namespace torch_vk
