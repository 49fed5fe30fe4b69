// All that differs between operating systems. No other file includes one of their headers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace torch_vk::runtime {

// What the Vulkan loader's library may be called here, the usual name first.
std::vector<std::string> loader_names();
// Null if the library or the function is missing. The library is never unloaded.
void* find_function(const std::string& library, const char* name);

int64_t process_id();
void call_in_forked_children(void (*function)());

// Empty where the user has none.
std::filesystem::path user_cache_folder();
// Tells this user's folders from those of others.
std::string user_id();
// Whether only this user and the administrator can change what the folder holds.
bool is_private(const std::filesystem::path& folder);

}  // namespace torch_vk::runtime
