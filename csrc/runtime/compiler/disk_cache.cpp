#include "runtime/compiler/disk_cache.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "runtime/error.h"
#include "runtime/platform.h"

namespace torch_vk::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".kernel";

// An entry is this header, then the whole key, and two parts: for a kernel the SPIR-V and the driver's data.
struct Header {
  uint64_t checksum;  // Of all that follows the header.
  uint64_t key_bytes;
  uint64_t first_bytes;
  uint64_t second_bytes;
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
  const std::string name = to_text(path.filename());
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

// Empty where there is no private folder.
fs::path path_of(const fs::path& root, const std::string& key, std::string_view extension) {
  if (root.empty()) return {};
  std::ostringstream name;
  name << std::hex << fnv1a(key) << extension;
  for (const fs::path& folder : {root, root / to_path("user-" + user_id())}) {
    std::error_code error;
    if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
    if (is_private(folder)) return folder / name.str();
  }
  return {};
}

std::optional<std::pair<std::string, std::string>> read_entry(const fs::path& path, const std::string& key,
                                                              uintmax_t largest) {
  std::error_code error;
  if (!fs::is_regular_file(path, error) || fs::file_size(path, error) > largest) return std::nullopt;
  std::ostringstream file;
  file << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string contents = file.str();
  if (contents.size() < sizeof(Header)) return std::nullopt;

  Header header{};
  std::memcpy(&header, contents.data(), sizeof(Header));
  std::string_view body = std::string_view(contents).substr(sizeof(Header));
  if (header.checksum != fnv1a(body) || header.key_bytes != key.size() || !body.starts_with(key)) return std::nullopt;
  body.remove_prefix(key.size());
  if (header.first_bytes > body.size() || header.second_bytes != body.size() - header.first_bytes) return std::nullopt;
  return std::pair<std::string, std::string>(body.substr(0, header.first_bytes), body.substr(header.first_bytes));
}

// Returns the file's size, or zero if it could not be written.
size_t write_entry(const fs::path& path, const std::string& key, std::string_view first, std::string_view second) {
  if (path.empty()) return 0;
  std::string body = key;
  body.append(first).append(second);
  const Header header{
      .checksum = fnv1a(body), .key_bytes = key.size(), .first_bytes = first.size(), .second_bytes = second.size()};

  // Renamed into place, so that another process never reads half an entry.
  const fs::path draft = fs::path(path).concat("." + std::to_string(std::random_device()()));
  std::ofstream file(draft, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&header), sizeof(Header)) << body;
  file.close();
  std::error_code error;
  if (file) fs::rename(draft, path, error);
  const bool written = file && !error;
  fs::remove(draft, error);
  return written ? sizeof(Header) + body.size() : 0;
}

[[noreturn]] void fail_to_change(const fs::path& folder) {
  throw Error((folder.empty() ? "This user has no cache folder" : "Cannot write to the folder " + to_text(folder)) +
              ". Set TORCH_VK_CACHE_DIR to a folder that can be written to.");
}

}  // namespace

fs::path DiskCache::default_folder() {
  if (std::string chosen = environment_text("TORCH_VK_CACHE_DIR"); !chosen.empty()) return to_path(chosen);
  const fs::path caches = user_cache_folder();
  return caches.empty() ? caches : caches / "torch-vk";
}

std::optional<CachedKernel> DiskCache::load(const std::string& key) const {
  const fs::path path = path_of(folder_, key, kExtension);
  const auto parts = read_entry(path, key, capacity_);
  if (!parts) return std::nullopt;
  std::error_code error;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return CachedKernel{.spirv = items_of<uint32_t>(parts->first), .pipeline_cache = items_of<uint8_t>(parts->second)};
}

void DiskCache::store(const std::string& key, const CachedKernel& kernel) {
  const fs::path path = path_of(folder_, key, kExtension);
  if (path.empty()) return;
  // The margin lets several processes store at once, each measuring the folder only now and then.
  room_ -= static_cast<intmax_t>(write_entry(path, key, bytes_of(kernel.spirv), bytes_of(kernel.pipeline_cache)));
  if (room_ > 0) return;
  room_ = static_cast<intmax_t>(capacity_ / 32);
  trim(path.parent_path(), capacity_ / 4 * 3);
}

std::optional<std::string> Note::load() const {
  auto parts = read_entry(path_of(folder, key, extension), key, DiskCache::kCapacity);
  return parts ? std::optional(std::move(parts->first)) : std::nullopt;
}

fs::path Note::store(std::string_view text) const {
  fs::path path = path_of(folder, key, extension);
  if (write_entry(path, key, text, {}) == 0) fail_to_change(folder);
  return path;
}

bool Note::remove() const {
  const fs::path path = path_of(folder, key, extension);
  std::error_code error;
  if (!fs::exists(path, error)) return false;
  if (!fs::remove(path, error) && error) fail_to_change(folder);
  return true;
}

}  // namespace torch_vk::runtime
