// Hands the results of a replayed graph to the caller without copying them, and without ever overwriting them.
#include <torch/custom_class.h>
#include <torch/library.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"

namespace torch_vk::ops {
namespace {

at::Tensor view_of(c10::Storage storage, const at::Tensor& model, caffe2::TypeMeta dtype) {
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage), model.key_set(), dtype);
}

// A storage of its own over the same memory, which it keeps alive.
c10::Storage borrow(const c10::Storage& owner) {
  c10::DataPtr data(
      owner.mutable_data(), new c10::Storage(owner), [](void* held) { delete static_cast<c10::Storage*>(held); },
      owner.device());
  return {c10::Storage::use_byte_size_t(), owner.nbytes(), std::move(data), owner.allocator(), true};
}

class Lender : public torch::CustomClassHolder {
 public:
  explicit Lender(std::vector<at::Tensor> results) : results_(std::move(results)) {
    for (const at::Tensor& result : results_) {
      const auto found =
          std::ranges::find_if(owners_, [&](const at::Tensor& owner) { return owner.is_alias_of(result); });
      owner_of_.push_back(found - owners_.begin());
      if (found == owners_.end()) owners_.push_back(result);
    }
  }

  // New tensors on the results' memory. Those that shared a storage still do.
  std::vector<at::Tensor> lend() {
    std::vector<c10::Storage> storages;
    storages.reserve(owners_.size());
    for (const at::Tensor& owner : owners_) {
      loans_.push_back(storages.emplace_back(borrow(owner.storage())).getWeakStorageImpl());
    }
    std::vector<at::Tensor> lent;
    lent.reserve(results_.size());
    for (size_t index = 0; index < results_.size(); ++index) {
      const at::Tensor& result = results_[index];
      c10::TensorImpl& tensor =
          *lent.emplace_back(view_of(storages[owner_of_[index]], result, result.dtype())).unsafeGetTensorImpl();
      tensor.set_sizes_and_strides(result.sizes(), result.strides(), result.storage_offset());
    }
    return lent;
  }

  // Whatever is still on loan moves to memory of its own, with all its views.
  void recall() {
    for (size_t index = 0; index < loans_.size(); ++index) {
      const c10::intrusive_ptr<c10::StorageImpl> loan = loans_[index].lock();
      const at::Tensor& owner = owners_[index % owners_.size()];
      if (!loan || loan->data() != owner.storage().data() || loan->nbytes() == 0) continue;
      const at::Tensor moved = empty({static_cast<int64_t>(loan->nbytes())}, owner.options().dtype(at::kByte));
      const at::Tensor bytes = view_of(owner.storage(), moved, moved.dtype());
      bytes.unsafeGetTensorImpl()->set_sizes_contiguous(moved.sizes());
      kernels::copy(moved, bytes);
      loan->set_data_ptr_noswap(moved.storage().set_data_ptr({nullptr, owner.device()}));
    }
    loans_.clear();
  }

 private:
  std::vector<at::Tensor> results_;
  std::vector<at::Tensor> owners_;  // One result for each storage.
  std::vector<size_t> owner_of_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> loans_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.class_<Lender>("Lender")
      .def(torch::init<std::vector<at::Tensor>>())
      .def("lend", &Lender::lend)
      .def("recall", &Lender::recall);
}

}  // namespace torch_vk::ops
