// Gives pages of memory back to the system.

#ifndef GEMMSMITH_RUNTIME_PAGES_H_
#define GEMMSMITH_RUNTIME_PAGES_H_

#include <cstdint>

namespace gemmsmith {

// Takes pages that are copies of a file out of the process. The system maps them again if they are
// touched, so this changes only the resident memory.
// Leaves alone any page that is the process's own, such as a changed page of a private mapping.
// Nothing may be writing to the range.
void DropFilePages(const void* data, int64_t bytes);

// For memory whose contents are no longer needed. Only whole pages within the range are touched.
void DiscardPages(void* data, int64_t bytes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_PAGES_H_
