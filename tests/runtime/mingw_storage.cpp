// MinGW frees a thread's `thread_local` objects before it runs their destructors (GCC's bug 83562), which corrupts the
// heap. MSVC, which builds the product, does not. So the tests bring storage that is never freed.
#ifdef __MINGW32__
#include <windows.h>

#include <cstring>
#include <map>

struct ThreadLocal {
  size_t size, alignment;
  void* unused;
  const void* initial;
};

extern "C" void* __wrap___emutls_get_address(const ThreadLocal* variable) {
  using Storage = std::map<const ThreadLocal*, void*>;
  static const DWORD slot = TlsAlloc();
  if (TlsGetValue(slot) == nullptr) TlsSetValue(slot, new Storage);
  void*& address = (*static_cast<Storage*>(TlsGetValue(slot)))[variable];
  if (address == nullptr) {
    address = new char[variable->size]();
    if (variable->initial != nullptr) std::memcpy(address, variable->initial, variable->size);
  }
  return address;
}
#endif
