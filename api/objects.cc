// Errors, options and signatures.

#include "api/objects.h"

#include <algorithm>
#include <exception>
#include <new>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "runtime/device.h"

namespace gemmsmith {
namespace {

static_assert(int{GEMMSMITH_BOOL} == proto::I1 && int{GEMMSMITH_U8} == proto::U8 &&
              int{GEMMSMITH_F16} == proto::F16 && int{GEMMSMITH_F64} == proto::F64);
static_assert(GEMMSMITH_WEIGHT == static_cast<int>(proto::WEIGHT_STAGE) &&
              GEMMSMITH_CALL == static_cast<int>(proto::CALL_STAGE));

// Reporting it takes no memory: the message is short enough to lie inside its string.
gemmsmith_error* OutOfMemory() {
  static gemmsmith_error error = {GEMMSMITH_OUT_OF_MEMORY, "out of memory"};
  return &error;
}

int32_t CodeOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return GEMMSMITH_INVALID_ARGUMENT;
    case absl::StatusCode::kOutOfRange:  // Only a model's own checks give this.
      return GEMMSMITH_CHECK_FAILED;
    case absl::StatusCode::kCancelled:
      return GEMMSMITH_INTERRUPTED;
    case absl::StatusCode::kNotFound:
      return GEMMSMITH_NOT_FOUND;
    case absl::StatusCode::kResourceExhausted:
      return GEMMSMITH_OUT_OF_MEMORY;
    case absl::StatusCode::kDataLoss:
      return GEMMSMITH_DAMAGED;
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kUnimplemented:
      return GEMMSMITH_UNSUPPORTED;
    default:
      return GEMMSMITH_FAILED;
  }
}

absl::Status Attempt(std::initializer_list<Required> required,
                     absl::FunctionRef<absl::Status()> work) {
  GS_RETURN_IF_ERROR(CheckGiven(required));
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& exception) {
    return absl::InternalError(exception.what());
  }
}

gemmsmith_value ValueOf(const std::string& name, const TensorSpec& spec) {
  return {.name = name.c_str(),
          .type = spec.type,
          .rank = static_cast<int32_t>(spec.shape.size()),
          .shape = spec.shape.data(),
          .bytes = std::ranges::count(spec.shape, -1) > 0 ? -1 : spec.bytes(),
          .role = GEMMSMITH_CALL,
          .donor = 0,
          .updates = -1,
          .least_shape = spec.shape.data(),
          .most_shape = spec.shape.data()};
}

}  // namespace

absl::Status CheckGiven(std::initializer_list<Required> required) {
  for (const auto& [pointer, name] : required) {
    if (pointer == nullptr) return absl::InvalidArgumentError(absl::StrCat(name, " is NULL"));
  }
  return absl::OkStatus();
}

gemmsmith_error* Guard(std::initializer_list<Required> required,
                       absl::FunctionRef<absl::Status()> work) noexcept {
  const CallScope call;
  try {
    const absl::Status status = Attempt(required, work);
    if (status.ok()) return nullptr;
    return new gemmsmith_error{CodeOf(status), std::string(status.message())};
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

absl::Status SetOptions(const gemmsmith_options* options, const FlagSet& flags) {
  if (options == nullptr) return absl::OkStatus();
  for (const auto& [name, value] : options->values) GS_RETURN_IF_ERROR(flags.Set(name, value));
  return absl::OkStatus();
}

std::function<void(const std::string&)> LoggerOf(const gemmsmith_options* options, int32_t kind) {
  if (options == nullptr || options->logger == nullptr) return nullptr;
  return [logger = options->logger, user = options->user, kind](const std::string& line) {
    const OutsideScope outside;
    logger(user, kind, line.c_str());
  };
}

}  // namespace gemmsmith

gemmsmith_signature::gemmsmith_signature(gemmsmith::Signature described)
    : source(std::move(described)) {
  std::vector<int64_t> sizes;
  for (const gemmsmith::Signature::Size& size : source.sizes) sizes.push_back(size.least);
  least.FixSizes(sizes);
  most.FixSizes(std::vector(sizes.size(), gemmsmith::kUnknownSize));
  names.reserve(source.arguments.size() + source.results.size());
  for (const gemmsmith::Signature::Argument& argument : source.arguments) {
    names.push_back(source.NameOf(static_cast<int>(arguments.size())));
    arguments.push_back(gemmsmith::ValueOf(names.back(), argument.spec));
    arguments.back().role = static_cast<int32_t>(argument.role);
    arguments.back().donor = argument.donor;
    arguments.back().least_shape = least.arguments[arguments.size() - 1].spec.shape.data();
    arguments.back().most_shape = most.arguments[arguments.size() - 1].spec.shape.data();
  }
  for (const gemmsmith::TensorSpec& result : source.results) {
    names.push_back(absl::StrCat("result", results.size()));
    results.push_back(gemmsmith::ValueOf(names.back(), result));
  }
}

gemmsmith_executable::gemmsmith_executable(gemmsmith::Executable loaded)
    : executable(std::move(loaded)),
      signature(executable.signature()),
      ordinal(executable.device().name().starts_with("opencl")
                  ? -1
                  : gemmsmith::DeviceName::Parse(executable.device().name()).value().ordinal),
      device(executable.device().name()) {
  for (int i = 0; i < std::ssize(signature.results); ++i) {
    signature.results[i].updates = executable.UpdatedArgument(i).value_or(-1);
  }
}

const char* gemmsmith_version() { return GEMMSMITH_VERSION; }

int32_t gemmsmith_error_code(const gemmsmith_error* error) {
  return error == nullptr ? GEMMSMITH_OK : error->code;
}

const char* gemmsmith_error_message(const gemmsmith_error* error) {
  return error == nullptr ? "" : error->message.c_str();
}

void gemmsmith_error_free(gemmsmith_error* error) {
  if (error != gemmsmith::OutOfMemory()) delete error;
}

void gemmsmith_set_interrupt_check(gemmsmith_interrupt_check check, void* user) {
  gemmsmith::SetInterruptCheck(check, user);
}

gemmsmith_error* gemmsmith_options_create(gemmsmith_options** options) {
  return gemmsmith::Guard({{options, "options"}}, [&] {
    *options = new gemmsmith_options;
    return absl::OkStatus();
  });
}

void gemmsmith_options_free(gemmsmith_options* options) { delete options; }

gemmsmith_error* gemmsmith_options_set(gemmsmith_options* options, const char* name,
                                       const char* value) {
  return gemmsmith::Guard({{options, "options"}, {name, "name"}, {value, "value"}}, [&] {
    options->values.emplace_back(name, value);
    return absl::OkStatus();
  });
}

void gemmsmith_options_set_logger(gemmsmith_options* options, gemmsmith_logger logger, void* user) {
  if (options == nullptr) return;
  options->logger = logger;
  options->user = user;
}

size_t gemmsmith_signature_argument_count(const gemmsmith_signature* signature) {
  return signature == nullptr ? 0 : signature->arguments.size();
}

size_t gemmsmith_signature_result_count(const gemmsmith_signature* signature) {
  return signature == nullptr ? 0 : signature->results.size();
}

const gemmsmith_value* gemmsmith_signature_argument(const gemmsmith_signature* signature,
                                                    size_t index) {
  return index < gemmsmith_signature_argument_count(signature) ? &signature->arguments[index]
                                                               : nullptr;
}

const gemmsmith_value* gemmsmith_signature_result(const gemmsmith_signature* signature,
                                                  size_t index) {
  return index < gemmsmith_signature_result_count(signature) ? &signature->results[index] : nullptr;
}

int32_t gemmsmith_signature_find(const gemmsmith_signature* signature, const char* name) {
  return signature == nullptr || name == nullptr ? -1 : signature->source.Find(name).value_or(-1);
}
