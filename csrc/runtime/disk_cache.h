// Keeps compiled kernels between processes. It is disposable: any failure is a miss, never an error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace torch_vk::runtime {

struct CachedKernel {
  std::vector<uint32_t> spirv;
  std::vector<uint8_t> pipeline_cache;  // The driver's own, which spares it the slower half of the compile.
};

class DiskCache {
 public:
  // TORCH_VK_CACHE_DIR, or else torch-vk in the user's cache folder. Empty where there is neither.
  static std::filesystem::path default_folder();

  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::optional<CachedKernel> load(const std::string& key) const;
  void store(const std::string& key, const CachedKernel& kernel) const;

 private:
  std::filesystem::path path_of(const std::string& key) const;

  std::filesystem::path folder_;
};

}  // namespace torch_vk::runtime
