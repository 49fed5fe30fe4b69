#include "runtime/compiler/disk_cache.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "runtime/environment.h"
#include "runtime/platform.h"

namespace torch_vk::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".kernel";

// An entry is this header, then the whole key, the SPIR-V and the driver's data.
struct Header {
  uint64_t checksum;  // Of all that follows the header.
  uint64_t key_bytes;
  uint64_t spirv_bytes;
  uint64_t pipeline_cache_bytes;
};

uint64_t fnv1a(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

template <class T>
std::string_view bytes_of(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

template <class T>
std::vector<T> items_of(std::string_view bytes) {
  std::vector<T> items(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
  return items;
}

// An entry, or the draft of one. The user may keep other files in the folder.
bool is_ours(const fs::path& path) {
  const std::string name = path.filename().string();
  const size_t digits = name.find_first_not_of("0123456789abcdef");
  return digits > 8 && digits <= 16 && std::string_view(name).substr(digits).starts_with(kExtension);
}

// Keeps the most recently used entries that fit `bytes`.
void trim(const fs::path& folder, uintmax_t bytes) {
  struct File {
    fs::file_time_type used;
    uintmax_t size;
    fs::path path;
  };
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (!is_ours(entry->path())) continue;
    const uintmax_t size = entry->file_size(error);
    if (!error) files.push_back({entry->last_write_time(error), size, entry->path()});
  }
  std::ranges::sort(files, std::greater(), &File::used);
  for (uintmax_t total = 0; const File& file : files) {
    total += file.size;
    if (total > bytes) fs::remove(file.path, error);
  }
}

}  // namespace

fs::path DiskCache::default_folder() {
  if (std::string chosen = environment_text("TORCH_VK_CACHE_DIR"); !chosen.empty()) return chosen;
  const fs::path caches = user_cache_folder();
  return caches.empty() ? caches : caches / "torch-vk";
}

fs::path DiskCache::path_of(const std::string& key) const {
  if (folder_.empty()) return {};
  std::ostringstream name;
  name << std::hex << fnv1a(key) << kExtension;
  for (const fs::path& folder : {folder_, folder_ / ("user-" + user_id())}) {
    std::error_code error;
    if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
    if (is_private(folder)) return folder / name.str();
  }
  return {};
}

std::optional<CachedKernel> DiskCache::load(const std::string& key) const {
  const fs::path path = path_of(key);
  std::error_code error;
  if (!fs::is_regular_file(path, error) || fs::file_size(path, error) > capacity_) return std::nullopt;
  std::ostringstream file;
  file << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string contents = file.str();
  if (contents.size() < sizeof(Header)) return std::nullopt;

  Header header{};
  std::memcpy(&header, contents.data(), sizeof(Header));
  std::string_view body = std::string_view(contents).substr(sizeof(Header));
  if (header.checksum != fnv1a(body) || header.key_bytes != key.size() || !body.starts_with(key)) return std::nullopt;
  body.remove_prefix(key.size());
  if (header.spirv_bytes > body.size() || header.pipeline_cache_bytes != body.size() - header.spirv_bytes) {
    return std::nullopt;
  }
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return CachedKernel{.spirv = items_of<uint32_t>(body.substr(0, header.spirv_bytes)),
                      .pipeline_cache = items_of<uint8_t>(body.substr(header.spirv_bytes))};
}

void DiskCache::store(const std::string& key, const CachedKernel& kernel) {
  const fs::path path = path_of(key);
  if (path.empty()) return;
  std::string body = key;
  body.append(bytes_of(kernel.spirv)).append(bytes_of(kernel.pipeline_cache));
  const Header header{.checksum = fnv1a(body),
                      .key_bytes = key.size(),
                      .spirv_bytes = bytes_of(kernel.spirv).size(),
                      .pipeline_cache_bytes = kernel.pipeline_cache.size()};

  // Renamed into place, so that another process never reads half an entry.
  const fs::path draft = path.string() + "." + std::to_string(std::random_device()());
  std::ofstream file(draft, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&header), sizeof(Header)) << body;
  file.close();
  std::error_code error;
  if (file) fs::rename(draft, path, error);
  fs::remove(draft, error);

  // The margin lets several processes store at once, each measuring the folder only now and then.
  room_ -= static_cast<intmax_t>(sizeof(Header) + body.size());
  if (room_ >= 0) return;
  room_ = static_cast<intmax_t>(capacity_ / 32);
  trim(path.parent_path(), capacity_ / 4 * 3);
}

}  // namespace torch_vk::runtime
