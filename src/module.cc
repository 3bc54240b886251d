// The Python module `tilelang_cutedsl.runtime._launcher`; `_launcher.pyi` documents its interface.
#include "program.h"
// After Python.h.
#include <structmember.h>

namespace launcher {
namespace {

constexpr const char* kPlatformCapsule = "tilelang_cutedsl.platform";
using SharedPlatform = std::shared_ptr<Platform>;

PyObject* error_types[4];  // by Fault
PyObject* warning_type;
PyObject* direct_call_name;

// Runs `body`, turning its C++ exceptions into Python's. A failure's message gets `subject` in front.
template <typename Body>
PyObject* Guarded(const std::string& subject, Body body) {
  try {
    return body().release();
  } catch (const Failure& failure) {
    const std::string text = subject.empty() ? failure.message : subject + ": " + failure.message;
    if (PyObject* message = PyUnicode_DecodeUTF8(text.data(), text.size(), "replace")) {
      PyErr_SetObject(error_types[int(failure.fault)], message);
      Py_DECREF(message);
    }
  } catch (const PythonError&) {
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  }
  return nullptr;
}

struct Launcher {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  Program* program;
  PyObject* connect;
};

void Connect(Program& program, PyObject* connect) {
  const Ref capsule = CallUntraced(connect, {});
  auto* platform = static_cast<SharedPlatform*>(PyCapsule_GetPointer(capsule.get(), kPlatformCapsule));
  if (!platform) throw PythonError{};
  std::vector<Ref> dtypes;
  for (size_t index : program.plan.outputs) {
    dtypes.push_back((*platform)->TorchDType(program.plan.params[index].accepts[0]));
  }
  Ref byte_dtype = (*platform)->TorchDType(*FindDType("uint8"));
  if (program.platform) return;  // another thread got here while Python code ran
  program.output_dtypes = std::move(dtypes);
  program.byte_dtype = std::move(byte_dtype);
  program.modules.resize((*platform)->driver.device_count());
  program.platform = *platform;
}

PyObject* CallLauncher(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
  const auto* launcher = reinterpret_cast<Launcher*>(self);
  Program& program = *launcher->program;
  return Guarded(program.plan.name, [&] {
    if (keywords && PyTuple_GET_SIZE(keywords)) Fail(Fault::kArgument, "a kernel takes no keyword arguments");
    if (!program.platform) Connect(program, launcher->connect);
    return Call(program, warning_type).Run(args, PyVectorcall_NARGS(flags));
  });
}

PyObject* NewLauncher(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject *plan, *cubin, *connect;
  const char* arch;
  if (!PyArg_ParseTuple(args, "OSsO", &plan, &cubin, &arch, &connect)) return nullptr;
  return Guarded("", [&] {
    auto program = std::make_unique<Program>();
    program->plan = ReadPlan(plan);
    program->cubin = Ref::Borrow(cubin);
    program->arch = arch;
    Ref self(type->tp_alloc(type, 0));
    auto* launcher = reinterpret_cast<Launcher*>(self.get());
    launcher->vectorcall = CallLauncher;
    launcher->program = program.release();
    launcher->connect = Py_NewRef(connect);
    return self;
  });
}

void DeleteLauncher(PyObject* self) {
  auto* launcher = reinterpret_cast<Launcher*>(self);
  delete launcher->program;
  Py_DECREF(launcher->connect);
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

void DeletePlatform(PyObject* capsule) {
  delete static_cast<SharedPlatform*>(PyCapsule_GetPointer(capsule, kPlatformCapsule));
}

PyObject* OpenPlatform(PyObject*, PyObject* hooks) {
  return Guarded("", [&] {
    auto platform = std::make_unique<SharedPlatform>(std::make_shared<Platform>(hooks));
    Ref capsule(PyCapsule_New(platform.get(), kPlatformCapsule, DeletePlatform));
    platform.release();
    return capsule;
  });
}

PyObject* CallDirectly(PyObject* self, PyObject* args, PyObject* keywords) {
  PyObject* function = PyObject_GetAttr(self, direct_call_name);
  if (!function) return nullptr;
  PyObject* result = PyObject_Call(function, args, keywords);
  Py_DECREF(function);
  return result;
}

// torch.compile reads a class's `__call__`, which must be Python. The interpreter reads the slot, and skips that frame.
PyObject* CallingDirectly(PyObject*, PyObject* kind) {
  auto* type = reinterpret_cast<PyTypeObject*>(kind);
  if (!PyType_Check(kind) || !PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) {
    return PyErr_Format(PyExc_TypeError, "expected a Python class");
  }
  type->tp_call = CallDirectly;
  return Py_NewRef(kind);
}

PyMemberDef launcher_members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Launcher, vectorcall), READONLY, nullptr}, {}};

PyType_Slot launcher_slots[] = {
    {Py_tp_new, reinterpret_cast<void*>(NewLauncher)},
    {Py_tp_dealloc, reinterpret_cast<void*>(DeleteLauncher)},
    {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
    {Py_tp_members, launcher_members},
    {},
};

PyType_Spec launcher_spec = {"tilelang_cutedsl.runtime._launcher.Launcher", sizeof(Launcher), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE,
                             launcher_slots};

PyMethodDef module_functions[] = {
    {"calling_directly", CallingDirectly, METH_O, nullptr}, {"open_platform", OpenPlatform, METH_O, nullptr}, {}};

PyModuleDef module_definition = {
    PyModuleDef_HEAD_INIT, "_launcher", nullptr, -1, module_functions, nullptr, nullptr, nullptr, nullptr};

Ref CreateModule() {
  const Ref errors(PyImport_ImportModule("tilelang_cutedsl.errors"));
  auto find = [&](const char* name) { return Ref(PyObject_GetAttrString(errors.get(), name)).release(); };
  error_types[int(Fault::kPlan)] = PyExc_ValueError;
  error_types[int(Fault::kArgument)] = find("ArgumentError");
  error_types[int(Fault::kLaunch)] = find("LaunchError");
  error_types[int(Fault::kSetup)] = find("SetupError");
  warning_type = find("BackendWarning");
  direct_call_name = Ref(PyUnicode_InternFromString("torch_function")).release();
  Ref module(PyModule_Create(&module_definition));
  if (PyModule_AddObjectRef(module.get(), "Launcher", Ref(PyType_FromSpec(&launcher_spec)).get())) throw PythonError{};
  return module;
}

}  // namespace
}  // namespace launcher

PyMODINIT_FUNC PyInit__launcher() { return launcher::Guarded("", launcher::CreateModule); }
