#include "runtime/disk_cache.h"

#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "runtime/environment.h"

namespace torch_vk::runtime {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

fs::path DiskCache::default_folder() {
  if (std::string chosen = environment_text("TORCH_VK_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const std::string caches = environment_text("XDG_CACHE_HOME"); !caches.empty())
    return fs::path(caches) / "torch-vk";
  if (const std::string home = environment_text("HOME"); !home.empty()) return fs::path(home) / ".cache" / "torch-vk";
  return {};
}

fs::path DiskCache::path_of(const std::string& key) const {
  std::ostringstream name;
  name << std::hex << fnv1a(key) << ".kernel";
  return folder_ / name.str();
}

std::optional<CachedKernel> DiskCache::load(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  std::ostringstream file;
  file << std::ifstream(path_of(key), std::ios::binary).rdbuf();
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
  return CachedKernel{.spirv = items_of<uint32_t>(body.substr(0, header.spirv_bytes)),
                      .pipeline_cache = items_of<uint8_t>(body.substr(header.spirv_bytes))};
}

void DiskCache::store(const std::string& key, const CachedKernel& kernel) const {
  if (folder_.empty()) return;
  std::error_code error;
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);

  std::string body = key;
  body.append(bytes_of(kernel.spirv)).append(bytes_of(kernel.pipeline_cache));
  const Header header{.checksum = fnv1a(body),
                      .key_bytes = key.size(),
                      .spirv_bytes = bytes_of(kernel.spirv).size(),
                      .pipeline_cache_bytes = kernel.pipeline_cache.size()};

  // Renamed into place, so that another process never reads half an entry.
  const fs::path path = path_of(key);
  const fs::path draft = path.string() + "." + std::to_string(std::random_device()());
  std::ofstream file(draft, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&header), sizeof(Header)) << body;
  file.close();
  if (file) fs::rename(draft, path, error);
  fs::remove(draft, error);
}

}  // namespace torch_vk::runtime
