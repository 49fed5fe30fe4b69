#include "runtime/platform.h"

#ifdef _WIN32
#define NOMINMAX
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include "runtime/environment.h"

namespace torch_vk::runtime {

namespace fs = std::filesystem;

#ifdef _WIN32

std::vector<std::string> loader_names() { return {"vulkan-1.dll"}; }

void* find_function(const std::string& library, const char* name) {
  const HMODULE opened = LoadLibraryA(library.c_str());
  return opened != nullptr ? reinterpret_cast<void*>(GetProcAddress(opened, name)) : nullptr;
}

int64_t process_id() { return GetCurrentProcessId(); }

void call_in_forked_children(void (* /*function*/)()) {}

fs::path user_cache_folder() { return environment_text("LOCALAPPDATA"); }

std::string user_id() { return environment_text("USERNAME"); }

// A folder inherits its access list, and that of the user's profile is private.
bool is_private(const fs::path& folder) {
  std::error_code error;
  return fs::is_directory(folder, error);
}

#else

std::vector<std::string> loader_names() {
#ifdef __APPLE__
  // Homebrew's folder is not searched by default, and MoltenVK can stand in for a loader.
  return {"libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib", "libMoltenVK.dylib",
          "/opt/homebrew/lib/libMoltenVK.dylib"};
#else
  return {"libvulkan.so.1"};
#endif
}

void* find_function(const std::string& library, const char* name) {
  void* opened = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  return opened != nullptr ? dlsym(opened, name) : nullptr;
}

int64_t process_id() { return getpid(); }

void call_in_forked_children(void (*function)()) { pthread_atfork(nullptr, nullptr, function); }

fs::path user_cache_folder() {
  if (std::string caches = environment_text("XDG_CACHE_HOME"); !caches.empty()) return caches;
  const std::string home = environment_text("HOME");
  return home.empty() ? fs::path() : fs::path(home) / ".cache";
}

std::string user_id() { return std::to_string(geteuid()); }

bool is_private(const fs::path& folder) {
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

#endif

}  // namespace torch_vk::runtime
