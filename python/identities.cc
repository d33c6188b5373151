#include "python/identities.h"

namespace gemmsmith::python {
namespace {

namespace nb = nanobind;

// Each object ends its own parts, so that an item cannot move to the next dict unnoticed.
template <typename Visit>
void ForEachPart(const nb::tuple& objects, Visit visit) {
  // The objects lie all over a heap that the last call has pushed out of the caches.
  for (const nb::handle object : objects) __builtin_prefetch(object.ptr());
  for (const nb::handle object : objects) {
    if (!PyDict_Check(object.ptr())) {
      visit(object.type());
      visit(nb::getattr(object, "__dict__"));
    } else if (PyDict_Size(object.ptr()) > 0) {
      PyObject* key = nullptr;
      PyObject* value = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(object.ptr(), &position, &key, &value) != 0;) {
        visit(key);
        visit(value);
      }
    }
    visit(object);
  }
}

}  // namespace

nb::tuple ListParts(const nb::tuple& objects) {
  nb::list parts;
  ForEachPart(objects, [&](nb::handle part) { parts.append(part); });
  return nb::tuple(parts);
}

bool HasParts(const nb::tuple& objects, const nb::tuple& parts) {
  auto next = parts.begin();
  const auto end = parts.end();
  bool same = true;
  ForEachPart(objects, [&](nb::handle part) { same = same && next != end && part.is(*next++); });
  return same;
}

}  // namespace gemmsmith::python
