#include "runtime/platform.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

extern char** environ;  // Not every system declares it.
#endif

#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "runtime/error.h"

namespace torch_vk::runtime {

namespace fs = std::filesystem;

#ifdef _WIN32

std::string environment_text(const char* name) {
  const wchar_t* value = _wgetenv(to_path(name).c_str());
  return value != nullptr ? to_text(value) : "";
}

std::vector<std::string> loader_names() { return {"vulkan-1.dll"}; }

const char* loader_advice() { return "It comes with the graphics driver from your GPU's maker"; }

void* find_function(const std::string& library, const char* name) {
  const HMODULE opened = LoadLibraryW(to_path(library).c_str());
  return opened != nullptr ? reinterpret_cast<void*>(GetProcAddress(opened, name)) : nullptr;
}

int64_t process_id() { return GetCurrentProcessId(); }

void call_in_forked_children(void (* /*function*/)()) {}

int duplicate_descriptor(int /*descriptor*/) { throw Error("Windows cannot pass device memory as a file descriptor"); }

void close_descriptor(int /*descriptor*/) {}

Companion::Companion(const std::string& program, std::vector<std::string> /*arguments*/) {
  throw Error(program + " does not run on Windows");
}

Companion::~Companion() = default;

void Companion::detach() {}

bool Companion::send(char /*byte*/) const { return false; }

fs::path user_cache_folder() { return to_path(environment_text("LOCALAPPDATA")); }

std::string user_id() { return environment_text("USERNAME"); }

// A folder inherits its access list, and that of the user's profile is private.
bool is_private(const fs::path& folder) {
  std::error_code error;
  return fs::is_directory(folder, error);
}

#else

namespace {

std::string beside_library(const std::string& file) {
  Dl_info library{};
  const bool found = dladdr(reinterpret_cast<void*>(&process_id), &library) != 0;
  return found ? fs::path(library.dli_fname).replace_filename(file).string() : file;
}

}  // namespace

std::string environment_text(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

#ifdef __APPLE__

// MoltenVK can stand in for a loader, and the wheel carries it. Homebrew's folder is not searched by default.
std::vector<std::string> loader_names() {
  return {beside_library("libMoltenVK.dylib"), "libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
          "libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib"};
}

const char* loader_advice() { return "Install torch-vk's wheel, or molten-vk from Homebrew"; }

constexpr const char* kCaches = "Library/Caches";

#else

std::vector<std::string> loader_names() { return {"libvulkan.so.1"}; }

const char* loader_advice() {
  return "Install it: libvulkan1 on Debian and Ubuntu, vulkan-loader on Fedora, or libvulkan-loader from conda-forge";
}

constexpr const char* kCaches = ".cache";

#endif

void* find_function(const std::string& library, const char* name) {
  void* opened = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  return opened != nullptr ? dlsym(opened, name) : nullptr;
}

int64_t process_id() { return getpid(); }

int duplicate_descriptor(int descriptor) {
  const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) throw Error("Could not open a shared tensor: " + std::generic_category().message(errno));
  return copy;
}

void close_descriptor(int descriptor) { close(descriptor); }

void call_in_forked_children(void (*function)()) { pthread_atfork(nullptr, nullptr, function); }

// A socket rather than a pipe, since writing to it can be told to raise no signal.
Companion::Companion(const std::string& program, std::vector<std::string> arguments) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) {
    throw Error("Could not prepare to start " + program);
  }
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  std::string path = beside_library(program);
  std::vector<char*> words{path.data()};
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&files, output, "/dev/null", O_WRONLY, 0);
  }
  pid_t child = 0;
  const int failure = posix_spawn(&child, path.c_str(), &files, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
  if (failure != 0) {
    close(ends[0]);
    throw Error("Could not start " + path);
  }
  waitpid(child, nullptr, 0);  // It ends in `detach`.
  socket_ = ends[0];
}

Companion::~Companion() { close(socket_); }

void Companion::detach() {
  if (fork() != 0) _exit(0);
  setsid();  // Out of the reach of Ctrl-C.
}

bool Companion::send(char byte) const { return ::send(socket_, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1; }

fs::path user_cache_folder() {
  if (std::string caches = environment_text("XDG_CACHE_HOME"); !caches.empty()) return caches;
  const std::string home = environment_text("HOME");
  return home.empty() ? fs::path() : fs::path(home) / kCaches;
}

std::string user_id() { return std::to_string(geteuid()); }

bool is_private(const fs::path& folder) {
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

#endif

}  // namespace torch_vk::runtime
