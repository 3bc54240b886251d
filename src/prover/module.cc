// The Python module, and the redirection of one library's calls to Z3.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <map>
#include <string_view>

#include "solver.h"

namespace prover {
namespace {

using Slots = std::map<std::string_view, void**>;

// The library's table of the functions that it imports, by name. Empty if the loader has made it read-only.
Slots ImportSlots(void* library) {
  link_map* map = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) return {};
  std::map<ElfW(Sxword), ElfW(Xword)> tags;
  for (const ElfW(Dyn)* entry = map->l_ld; entry->d_tag != DT_NULL; ++entry) tags[entry->d_tag] = entry->d_un.d_val;
  const bool bound_at_load = tags.count(DT_BIND_NOW) || tags[DT_FLAGS] & DF_BIND_NOW || tags[DT_FLAGS_1] & DF_1_NOW;
  // glibc turns these offsets into addresses; a loader that does not is left alone.
  if (bound_at_load || tags[DT_PLTREL] != DT_RELA || tags[DT_JMPREL] < map->l_addr) return {};
  const auto* relocations = reinterpret_cast<const ElfW(Rela)*>(tags[DT_JMPREL]);
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(tags[DT_SYMTAB]);
  Slots slots;
  for (size_t i = 0; i < tags[DT_PLTRELSZ] / sizeof *relocations; ++i) {
    const char* name =
        reinterpret_cast<const char*>(tags[DT_STRTAB]) + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name;
    if (std::strncmp(name, "Z3_", 3) == 0)
      slots[name + 3] = reinterpret_cast<void**>(map->l_addr + relocations[i].r_offset);
  }
  return slots;
}

template <typename Function>
bool Find(void* library, const char* name, Function*& function) {
  return (function = reinterpret_cast<Function*>(dlsym(library, name))) != nullptr;
}

bool Redirect(const char* path) {
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
#define PROVER_FIND(Result, name, ...) \
  if (!Find(library, "Z3_" #name, z3.name)) return false;
  PROVER_REPLACED_FUNCTIONS(PROVER_FIND)
  PROVER_CALLED_FUNCTIONS(PROVER_FIND)
#define PROVER_ENTRY(Result, name, ...) {#name, reinterpret_cast<void*>(&replacement::name)},
  const std::map<std::string_view, void*> replacements = {PROVER_REPLACED_FUNCTIONS(PROVER_ENTRY)};
  const Slots slots = ImportSlots(library);
  // All or nothing: Z3 must never be handed one of our solvers.
  for (const auto& [name, slot] : slots) {
    if (name.find("solver") != name.npos && !replacements.count(name)) return false;
  }
  for (const auto& [name, function] : replacements) {
    if (!slots.count(name)) return false;
  }
  for (const auto& [name, function] : replacements) *slots.at(name) = function;
  return true;
}

PyObject* PyInstall(PyObject*, PyObject* path) {
  const char* text = PyBytes_AsString(path);
  return text ? PyBool_FromLong(Redirect(text)) : nullptr;
}

PyObject* PyBegin(PyObject*, PyObject*) {
  Begin();
  Py_RETURN_NONE;
}

PyObject* PyEnd(PyObject*, PyObject*) {
  const Counts counts = End();
  return Py_BuildValue("{s:l,s:l,s:l}", "refuted", counts.refuted, "remembered", counts.remembered, "solved",
                       counts.solved);
}

PyMethodDef methods[] = {
    {"install", PyInstall, METH_O, nullptr},
    {"begin", PyBegin, METH_NOARGS, nullptr},
    {"end", PyEnd, METH_NOARGS, nullptr},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_prover", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace prover

PyMODINIT_FUNC PyInit__prover() { return PyModule_Create(&prover::definition); }
