// Tells quickly whether any of many Python objects has changed. It runs on every call of a model,
// over thousands of them, and touches none of their values.

#ifndef GEMMSMITH_PYTHON_IDENTITIES_H_
#define GEMMSMITH_PYTHON_IDENTITIES_H_

#include <nanobind/nanobind.h>

namespace gemmsmith::python {

// What each of `objects` holds, in one tuple: a dict's keys and values, or else the object's type
// and its __dict__.
nanobind::tuple ListParts(const nanobind::tuple& objects);

// Whether ListParts would now give the very objects in `parts`.
bool HasParts(const nanobind::tuple& objects, const nanobind::tuple& parts);

}  // namespace gemmsmith::python

#endif  // GEMMSMITH_PYTHON_IDENTITIES_H_
