// All that differs between operating systems. No other file includes one of their headers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace torch_vk::runtime {

// All our text is UTF-8. On Windows, a path that meets a `std::string` by itself takes the system's code page instead.
inline std::filesystem::path to_path(const std::string& text) { return std::u8string(text.begin(), text.end()); }
inline std::string to_text(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

// Empty when the variable is not set.
std::string environment_text(const char* name);

// What the Vulkan loader's library may be called here, the usual name first.
std::vector<std::string> loader_names();
// What to do about a missing one.
const char* loader_advice();
// Null if the library or the function is missing. The library is never unloaded.
void* find_function(const std::string& library, const char* name);

int64_t process_id();
void call_in_forked_children(void (*function)());

// Windows has no such descriptors, and no driver there asks for these. The first throws if the process has too many.
int duplicate_descriptor(int descriptor);
void close_descriptor(int descriptor);

// A process that runs one of our programs, which lie beside the library. It reads what is sent as its standard input,
// and is meant to end with that. It is no child of this process, whose program may wait for all its own.
class Companion {
 public:
  // Throws if it cannot be started, as on Windows.
  Companion(const std::string& program, std::vector<std::string> arguments);
  Companion(const Companion&) = delete;
  Companion& operator=(const Companion&) = delete;
  ~Companion();

  // The first call of such a program.
  static void detach();
  // False if it has ended, or is far behind.
  bool send(char byte) const;

 private:
  int socket_ = -1;
};

// Empty where the user has none.
std::filesystem::path user_cache_folder();
// Tells this user's folders from those of others.
std::string user_id();
// Whether only this user and the administrator can change what the folder holds.
bool is_private(const std::filesystem::path& folder);

}  // namespace torch_vk::runtime
