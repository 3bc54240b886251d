// Owning Python references, and the C++ exceptions that become Python's at the module's boundary.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <utility>

namespace launcher {

// Thrown when a Python exception is already set.
struct PythonError {};

enum class Fault { kPlan, kArgument, kLaunch, kSetup };

struct Failure {
  Fault fault;
  std::string message;
};

// A piece of a message.
struct Text {
  Text(const char* text) : value(text) {}
  Text(std::string text) : value(std::move(text)) {}
  template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
  Text(T number) : value(std::to_string(number)) {}
  std::string value;
};

[[gnu::noinline]] inline std::string Join(std::initializer_list<Text> parts) {
  std::string text;
  for (const Text& part : parts) text += part.value;
  return text;
}

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(Fault fault, const Parts&... parts) {
  throw Failure{fault, Join({Text(parts)...})};
}

template <typename T>
std::string TupleText(const T* values, size_t count) {
  std::string text = "(";
  for (size_t i = 0; i < count; ++i) text += (i ? ", " : "") + Text(values[i]).value;
  return text + (count == 1 ? ",)" : ")");
}

template <typename To, typename From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

class Ref {
 public:
  Ref() = default;
  // Takes the result of a call that returns a new reference, or null on failure.
  explicit Ref(PyObject* owned) : object_(owned) {
    if (!owned) throw PythonError{};
  }
  static Ref Borrow(PyObject* object) { return Ref(Py_XNewRef(object)); }
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  PyObject* object_ = nullptr;
};

inline int64_t AsInt64(PyObject* object) {
  int64_t value = PyLong_AsLongLong(object);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

inline void* AsPointer(PyObject* object) {
  void* value = PyLong_AsVoidPtr(object);
  if (!value && PyErr_Occurred()) throw PythonError{};
  return value;
}

inline std::string AsString(PyObject* object) {
  Py_ssize_t size;
  const char* text = PyUnicode_AsUTF8AndSize(object, &size);
  if (!text) throw PythonError{};
  return {text, size_t(size)};
}

// Clears the pending Python exception and returns its first line. KeyboardInterrupt and its like propagate.
inline std::string TakePythonError() {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw PythonError{};
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  std::string text = AsString(Ref(PyObject_Str(Ref(value).get())).get());
  return text.substr(0, text.find('\n'));
}

}  // namespace launcher
