// Keeps compiled kernels between processes. It is disposable: a file that is missing or damaged is a miss.
#pragma once

#include <atomic>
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

  // A kernel takes about 100 KiB, and a model a few hundred kernels.
  static constexpr uintmax_t kCapacity = uintmax_t{1} << 30;

  // Entries are code, so where others can write to `folder`, they are kept in a folder of this user's within it.
  // Past `capacity` bytes, those that were used longest ago are deleted.
  explicit DiskCache(std::filesystem::path folder, uintmax_t capacity = kCapacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  std::optional<CachedKernel> load(const std::string& key) const;
  void store(const std::string& key, const CachedKernel& kernel);

 private:
  std::filesystem::path folder_;
  uintmax_t capacity_;
  std::atomic<intmax_t> room_{0};  // How much may be stored before the folder is measured again.
};

// Text that lies among the kernels in `folder`, as safe from damage and from other users. It is never trimmed away.
struct Note {
  std::optional<std::string> load() const;
  // Both throw, saying what to do, if the folder cannot be changed.
  std::filesystem::path store(std::string_view text) const;
  bool remove() const;

  std::filesystem::path folder;
  std::string key;
  std::string_view extension;
};

}  // namespace torch_vk::runtime
