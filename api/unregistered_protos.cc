// Protobuf ends a process in which two libraries register one .proto file, as libgemmsmith and
// libgemmsmith_runtime would when both are loaded. Only reflection needs that registration, and
// the runtime uses none, so its library takes this constructor in place of protobuf's.

#include "google/protobuf/generated_message_reflection.h"

google::protobuf::internal::AddDescriptorsRunner::AddDescriptorsRunner(
    const DescriptorTable* /*table*/) {}
