#include "kernels/tuning/guard.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>

#include <bit>
#include <set>
#include <sstream>

#include "backend/device.h"
#include "kernels/tuning/choice.h"
#include "kernels/tuning/known_answers.h"
#include "kernels/tuning/notes.h"
#include "kernels/tuning/table.h"
#include "runtime/compiler/refusal.h"
#include "runtime/counters.h"
#include "runtime/environment.h"
#include "runtime/stream.h"

namespace torch_vk::kernels::tuning {
namespace {

constexpr std::array kDtypes{c10::kHalf, c10::kBFloat16, c10::kChar};
constexpr size_t kSubjects = (static_cast<size_t>(Check::attention_backward) + 1) * kDtypes.size();

// A check for one dtype.
struct Subject {
  size_t number() const {
    return static_cast<size_t>(check) * kDtypes.size() + (std::ranges::find(kDtypes, dtype) - kDtypes.begin());
  }

  // The features that its kernels may use.
  Features suspects() const {
    const auto by_dtype = [&](Features float16, Features bfloat16, Features int8) {
      return dtype == c10::kHalf ? float16 : dtype == c10::kBFloat16 ? bfloat16 : dtype == c10::kChar ? int8 : 0;
    };
    if (check == Check::conversion) return by_dtype(kFloat16 | kDenormals, 0, 0);
    const Features dots = by_dtype(kFloat16Dot, kBFloat16Dot, kInt8Dot);
    if (check == Check::dot_product) return dots;
    return dots | by_dtype(kFloat16Matrices | kFloat16, kBFloat16Matrices | kFloat16Matrices, kInt8Matrices);
  }

  Check check;
  c10::ScalarType dtype;
};

// On disk each verdict is a line: the subject's number, the suspects that were present, and the one that was blamed.
struct Verdicts {
  explicit Verdicts(const runtime::Adapter& adapter) {
    std::istringstream lines(load_note(adapter, Topic::verdicts).value_or(""));
    size_t subject = 0;
    for (Features present = 0, blamed = 0; lines >> subject >> present >> blamed;) add(subject, present, blamed);
  }

  void add(size_t subject, Features present, Features blamed) {
    if (blamed == 0) passed.emplace(subject, present);
    faults |= blamed;
  }

  std::set<std::pair<size_t, Features>> passed;
  Features faults = 0;
};

bool trusts_driver() {
  static const bool trusts = runtime::environment_flag("TORCH_VK_TRUST_DRIVER");
  return trusts;
}

Features lowest(Features features) { return features == 0 ? 0 : Features{1} << std::countr_zero(features); }

void hide_on(runtime::Device& device, Features features) {
  device.revise([&](Capabilities& capabilities) { hide(capabilities, features); });
}

class Guard {
 public:
  // The kernels of `next` are built beside those of a check.
  void verify(runtime::Device& device, Subject subject, c10::function_ref<void()> next = {}) {
    if (subject.suspects() == 0 || verified_for_[subject.number()] == &device.capabilities()) return;
    // So that a fault in the simpler kernels is not blamed on the matrix units.
    if (subject.check > Check::conversion) verify(device, {Check::conversion, subject.dtype});
    if (subject.check > Check::dot_product) verify(device, {Check::dot_product, subject.dtype});
    if (const Features faults = settle(device, subject, next); faults != 0) {
      warn_once(device, c10::str("failed a check of its ", names_of(faults), ", so \"vk\" takes a slower path"),
                "A newer driver may mend that, and is checked anew. So is this one after `python -m torch_vk tune "
                "--forget`.");
    }
  }

  void warn_of_refusal(const runtime::Device& device, const std::string& refusal) {
    warn_once(device, "cannot run a kernel, so \"vk\" takes a slower one", refusal);
  }

 private:
  void warn_once(const runtime::Device& device, const std::string& what, const std::string& advice) {
    const runtime::Adapter& adapter = device.adapter();
    if (warned_.exchange(true)) return;
    TORCH_WARN("The Vulkan driver of ", adapter.name, " (", adapter.driver, ") ", what, ". ", advice);
  }

  // Hides suspects until the check passes or none is left, and returns the faults that concern it. Other threads wait.
  Features settle(runtime::Device& device, Subject subject, c10::function_ref<void()> next) {
    const std::scoped_lock lock(mutex_);
    Verdicts& verdicts = verdicts_ ? *verdicts_ : verdicts_.emplace(device.adapter());
    for (;;) {
      const Capabilities& capabilities = device.capabilities();
      const Features present = features_of(capabilities) & subject.suspects();
      if ((present & verdicts.faults) != 0) {
        hide_on(device, verdicts.faults);
      } else if (present != 0 && !verdicts.passed.contains({subject.number(), present})) {
        judge(device, subject, present, verdicts, next);
      } else {
        verified_for_[subject.number()] = &capabilities;
        return verdicts.faults & subject.suspects();
      }
    }
  }

  static void judge(runtime::Device& device, Subject subject, Features present, Verdicts& verdicts,
                    c10::function_ref<void()> next) {
    const auto remember = [&](Features blamed) {
      verdicts.add(subject.number(), present, blamed);
      try {
        const std::string earlier = load_note(device.adapter(), Topic::verdicts).value_or("");
        store_note(device.adapter(), Topic::verdicts,
                   earlier + std::to_string(subject.number()) + ' ' + std::to_string(present) + ' ' +
                       std::to_string(blamed) + '\n');
      } catch (const runtime::Error&) {  // NOLINT(bugprone-empty-catch): the next process checks again.
      }
    };
    device.stream(0).wait(0);  // Raises a loss that the check cannot have caused.
    try {
      if (next) rehearse(next);
      remember(gives_known_answers(index_of(device), subject.check, subject.dtype) ? 0 : lowest(present));
    } catch (const runtime::KernelRefused&) {
      remember(lowest(present));
    } catch (const runtime::DeviceLost&) {
      remember(lowest(present));  // This process cannot be saved, but the next can.
      throw;
    }
  }

  // Any revision of the capabilities voids these.
  std::array<std::atomic<const Capabilities*>, kSubjects> verified_for_{};
  std::atomic<bool> warned_{false};
  std::mutex mutex_;
  std::optional<Verdicts> verdicts_;
};

Guard& guard_of(c10::DeviceIndex device) {
  static auto& guards = *new std::array<Guard, kMaxDevices>;
  return guards[device];
}

// Gives up the least that could have caused a refusal. False if there is nothing left to give up.
bool retreat(c10::Device device, Subject subject) {
  if (refuse_latest_choice(device)) return true;
  runtime::Device& opened = open_device(device.index());
  // Keeping denormal numbers changes values, and not just speed.
  const Features blamed = lowest(features_of(opened.capabilities()) & subject.suspects() & ~kDenormals);
  if (blamed != 0) hide_on(opened, blamed);
  return blamed != 0;
}

// Only the outermost call can make another choice.
thread_local bool within_guarded = false;
thread_local bool rehearsing = false;

}  // namespace

void guarded(c10::Device device, Check check, c10::ScalarType dtype, c10::function_ref<void()> launch) {
  if (runtime::unobserved || rehearsing || trusts_driver()) return launch();
  runtime::Device& opened = open_device(device.index());
  Guard& guard = guard_of(index_of(opened));
  const Subject subject{.check = check, .dtype = dtype};
  if (within_guarded || is_forced()) {
    guard.verify(opened, subject);
    return launch();
  }
  within_guarded = true;
  const auto leave = c10::make_scope_exit([] { within_guarded = false; });
  for (std::string refusal;;) {
    // A conversion is checked while a kernel is compiled, and not around a whole launch.
    guard.verify(opened, subject, check > Check::conversion ? launch : nullptr);
    forget_latest_choice();
    const Capabilities* const before = &opened.capabilities();
    try {
      launch();
    } catch (const runtime::KernelRefused& error) {
      if (&opened.capabilities() == before && !retreat(device, subject)) throw;
      refusal = error.what();
      continue;
    } catch (const runtime::Error&) {
      // Another thread may have hidden a feature between the choice of a kernel and its compile.
      if (&opened.capabilities() == before) throw;
      continue;
    }
    if (!refusal.empty()) guard.warn_of_refusal(opened, refusal);
    return;
  }
}

void rehearse(c10::function_ref<void()> launch) {
  rehearsing = true;
  const auto end = c10::make_scope_exit([] { rehearsing = false; });
  try {
    launch();
  } catch (const runtime::KernelRefused&) {  // NOLINT(bugprone-empty-catch): the real call meets it again.
  }
}

bool is_rehearsing() { return rehearsing; }

bool attempt(c10::Device device, Shortcut shortcut, c10::function_ref<void()> launch) {
  const Key kind = key_of(Family::shortcut), key = key_of(shortcut);
  if (!has_usable(device, kind, std::array{Candidate{.key = key}})) return false;
  try {
    launch();
    return true;
  } catch (const runtime::KernelRefused& error) {
    mark_refused(device.index(), kind, key);
    guard_of(device.index()).warn_of_refusal(open_device(device.index()), error.what());
    return false;
  }
}

bool awaits_refusal(bool has_stand_in) {
  return !rehearsing && ((within_guarded && !has_stand_in) || runtime::unobserved || is_forced());
}

Features stored_faults(const runtime::Adapter& adapter) { return trusts_driver() ? 0 : Verdicts(adapter).faults; }

}  // namespace torch_vk::kernels::tuning
