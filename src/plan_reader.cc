// JSON data -> Plan. Plans come from disk, so nothing in them is trusted.
#include "plan.h"

namespace launcher {
namespace {

// Bounds the recursion of the reader and of the evaluator.
constexpr int kMaxDepth = 400;
constexpr int64_t kMaxSlots = 1 << 20;
constexpr size_t kMaxRank = 64;

// A JSON value, and the name of the field that it was found under. Reading one runs no Python code.
class Json {
 public:
  Json(PyObject* object, const char* field) : object_(object), field_(field) {}

  void Require(bool holds, const char* expected) const {
    if (!holds) Fail(Fault::kPlan, "damaged launch plan: expected ", expected, " in '", field_, "'");
  }

  Json operator[](const char* key) const {
    Require(PyDict_Check(object_), "an object");
    Json member(PyDict_GetItemString(object_, key), key);
    member.Require(member.object_, "a value");
    return member;
  }

  bool Has(const char* key) const { return PyDict_Check(object_) && PyDict_GetItemString(object_, key); }

  Json At(size_t index) const {
    Require(index < Size(), "a longer list");
    return {PySequence_Fast_GET_ITEM(object_, index), field_};
  }

  bool IsList() const { return PyList_Check(object_) || PyTuple_Check(object_); }

  size_t Size() const {
    Require(IsList(), "a list");
    return PySequence_Fast_GET_SIZE(object_);
  }

  const Json& OfSize(size_t size) const {
    Require(Size() == size, "a list of another length");
    return *this;
  }

  int64_t Int(int64_t low = INT64_MIN, int64_t high = INT64_MAX) const {
    Require(PyLong_CheckExact(object_), "an integer");
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(object_, &overflow);
    Require(!overflow && low <= value && value <= high, "an integer in range");
    return value;
  }

  size_t Index(size_t count) const { return Int(0, int64_t(count) - 1); }

  bool Bool() const {
    Require(PyBool_Check(object_), "true or false");
    return object_ == Py_True;
  }

  std::string String() const {
    Require(PyUnicode_Check(object_), "a string");
    return AsString(object_);
  }

  // The position of this string among `names`.
  int OneOf(std::initializer_list<const char*> names) const {
    const std::string text = String();
    int index = 0;
    for (const char* name : names) {
      if (text == name) return index;
      ++index;
    }
    Fail(Fault::kPlan, "damaged launch plan: unknown name '", text, "' in '", field_, "'");
  }

  template <typename Read>
  auto Map(Read read) const {
    std::vector<decltype(read(*this))> items;
    for (size_t i = 0; i < Size(); ++i) items.push_back(read(At(i)));
    return items;
  }

 private:
  PyObject* object_;
  const char* field_;
};

class PlanReader {
 public:
  Plan Read(Json json) {
    if (int64_t version = json["version"].Int(); version != kPlanVersion) {
      Fail(Fault::kPlan, "this launch plan has format version ", version, ", and this launcher reads version ",
           kPlanVersion, ": compile the kernel again, or install the tilelang-cutedsl that made it");
    }
    plan_.name = json["name"].String();
    plan_.slots = json["slots"].Int(0, kMaxSlots);
    const Json params = json["params"];
    plan_.params = params.Map([&](Json item) { return ReadParam(item); });
    // Expressions may name any parameter, so they are read once all are known.
    for (size_t i = 0; i < params.Size(); ++i) ReadLayout(params.At(i), plan_.params[i]);
    ReadOutputs(json["outputs"]);
    plan_.symbols = json["symbols"].Map([&](Json item) { return ReadExpr(item["value"]); });
    json["symbols"].Require(plan_.symbols.size() <= plan_.slots, "a slot for each symbol");
    plan_.kernels = json["kernels"].Map(ReadKernel);
    plan_.descriptors = json["descriptors"].Map([&](Json item) { return ReadDescriptor(item); });
    plan_.body = ReadBlock(json["body"], 0, false);
    plan_.self_contained = json.Has("self_contained") && json["self_contained"].Bool();
    return std::move(plan_);
  }

 private:
  Param ReadParam(Json json) {
    Param param;
    param.kind = Param::Kind(json["kind"].OneOf({"tensor", "pointer", "int", "uint", "bool", "float"}));
    param.name = json["name"].String();
    param.dtype = json["dtype"].String();
    param.written = !json.Has("written") || json["written"].Bool();
    param.alignment = json["alignment"].Int(1, 1024);
    json["alignment"].Require((param.alignment & (param.alignment - 1)) == 0, "a power of two");
    if (param.kind == Param::kInt || param.kind == Param::kUint) param.bits = int(json["bits"].Int(1, 64));
    if (param.kind != Param::kTensor) return param;
    param.accepts = json["accepts"].Map([](Json item) {
      const auto dtype = FindDType(item.String());
      item.Require(dtype.has_value(), "a torch dtype");
      return *dtype;
    });
    param.rank = json["shape"].Size();
    json["shape"].Require(param.rank <= kMaxRank, "at most 64 dimensions");
    param.labels = json["labels"].OfSize(param.rank).Map([](Json item) { return item.String(); });
    param.pack = json["pack"].Int(1, param.rank ? 8 : 1);
    param.optional = json["optional"].Bool();
    param.host_mapped = json["host_mapped"].Bool();
    param.takes_address = json["takes_address"].Bool();
    param.first_extent = plan_.extents;
    plan_.extents += 2 * param.rank;
    return param;
  }

  void ReadLayout(Json json, Param& param) {
    if (param.kind != Param::kTensor) return;
    param.shape = ReadExprs(json["shape"], param.rank);
    param.strides = ReadExprs(json["strides"], param.rank);
  }

  void ReadOutputs(Json json) {
    plan_.outputs = json.Map([&](Json item) {
      const size_t index = item.Index(plan_.params.size());
      Param& param = plan_.params[index];
      item.Require(!param.accepts.empty() && !param.host_mapped && !param.output, "distinct device tensors");
      param.output = true;
      return index;
    });
    for (size_t i = 0; i < plan_.params.size(); ++i) {
      if (!plan_.params[i].output) plan_.inputs.push_back(i);
    }
  }

  static Kernel ReadKernel(Json json) {
    Kernel kernel;
    kernel.name = json["name"].String();
    kernel.symbol = json["symbol"].String();
    kernel.param_sizes = json["param_sizes"].Map([](Json item) { return size_t(item.Int(1, kDescriptorBytes)); });
    for (size_t i = 0; i < 3; ++i) kernel.cluster[i] = unsigned(json["cluster"].OfSize(3).At(i).Int(1, 1024));
    kernel.cooperative = json["cooperative"].Bool();
    kernel.dependent = json["dependent"].Bool();
    kernel.waits_first = json.Has("waits_first") && json["waits_first"].Bool();
    return kernel;
  }

  Descriptor ReadDescriptor(Json json) {
    Descriptor map;
    map.name = json["name"].String();
    map.im2col = json["im2col"].Bool();
    map.dtype = int(json["dtype"].Int(0, 255));
    map.address = ReadExpr(json["address"]);
    const size_t rank = json["shape"].Size();
    json["shape"].Require(rank >= (map.im2col ? 3 : 1) && rank <= kMaxDescriptorRank, "a rank that TMA supports");
    map.shape = ReadExprs(json["shape"], rank);
    map.strides = ReadExprs(json["strides"], rank - 1);
    map.element_strides = ReadExprs(json["element_strides"], rank);
    map.box = ReadExprs(json["box"], map.im2col ? 2 : rank);
    map.modes = ReadExprs(json["modes"], 4);
    if (map.im2col) {
      map.lower = ReadExprs(json["lower"], rank - 2);
      map.upper = ReadExprs(json["upper"], rank - 2);
    }
    return map;
  }

  std::vector<Expr> ReadExprs(Json json, size_t count) {
    return json.OfSize(count).Map([&](Json item) { return ReadExpr(item); });
  }

  Expr ReadExpr(Json json, int depth = 0) {
    json.Require(depth < kMaxDepth, "less nesting");
    const Node node = json.IsList() ? ReadOperation(json, depth) : Node{Node::kConstant, json.Int()};
    plan_.nodes.push_back(node);
    return Expr(plan_.nodes.size() - 1);
  }

  Node ReadOperation(Json json, int depth) {
    const std::string name = json.At(0).String();
    auto operand = [&](size_t i) { return ReadExpr(json.At(i), depth + 1); };
    if (name == "var") return {Node::kVar, int64_t(json.OfSize(2).At(1).Index(plan_.slots))};
    if (name == "arg" || name == "given") {
      return {name == "arg" ? Node::kArg : Node::kGiven, int64_t(json.OfSize(2).At(1).Index(plan_.params.size()))};
    }
    if (name == "size" || name == "stride") {
      const Param& param = plan_.params[json.OfSize(3).At(1).Index(plan_.params.size())];
      const size_t first = param.first_extent + (name == "size" ? 0 : param.rank);
      return {Node::kExtent, int64_t(first + json.At(2).Index(param.rank))};
    }
    if (name == "select") {
      json.OfSize(4);
      return {Node::kSelect, 0, {operand(1), operand(2), operand(3)}};
    }
    if (name == "encode" || name == "decode") {
      const FloatFormat* format = FindFloatFormat(json.OfSize(3).At(2).String());
      json.Require(format, "a floating-point format");
      return {name == "encode" ? Node::kEncode : Node::kDecode, 0, {operand(1)}, nullptr, format};
    }
    const Operator* op = FindOperator(name);
    json.Require(op, "an operator");
    json.OfSize(1 + op->arity);
    return {Node::kApply, 0, {operand(1), op->arity == 2 ? operand(2) : 0}, op};
  }

  std::vector<Statement> ReadBlock(Json json, int depth, bool in_loop) {
    json.Require(depth < kMaxDepth, "less nesting");
    return json.Map([&](Json item) { return ReadStatement(item, depth + 1, in_loop); });
  }

  Statement ReadStatement(Json json, int depth, bool in_loop) {
    Statement s;
    s.kind = Statement::Kind(json.At(0).OneOf({"let", "check", "warn_unless", "if", "for", "while", "break", "continue",
                                               "return", "workspace", "persist", "launch"}));
    auto read_operands = [&](size_t size, size_t first, size_t count) {
      json.OfSize(size);
      for (size_t i = first; i < first + count; ++i) s.operands.push_back(ReadExpr(json.At(i)));
    };
    switch (s.kind) {
      case Statement::kLet:
      case Statement::kWorkspace:
        read_operands(3, 2, 1);
        s.target = json.At(1).Index(plan_.slots);
        break;
      case Statement::kCheck:
      case Statement::kWarnUnless:
        read_operands(3, 1, 1);
        s.message = json.At(2).String();
        break;
      case Statement::kIf:
        read_operands(4, 1, 1);
        s.body = ReadBlock(json.At(2), depth, in_loop);
        s.otherwise = ReadBlock(json.At(3), depth, in_loop);
        break;
      case Statement::kFor:
        read_operands(6, 2, 3);
        s.target = json.At(1).Index(plan_.slots);
        s.body = ReadBlock(json.At(5), depth, true);
        break;
      case Statement::kWhile:
        read_operands(3, 1, 1);
        s.body = ReadBlock(json.At(2), depth, true);
        break;
      case Statement::kBreak:
      case Statement::kContinue:
      case Statement::kReturn:
        json.OfSize(1).Require(in_loop || s.kind == Statement::kReturn, "a loop around break and continue");
        break;
      case Statement::kPersist:
        read_operands(4, 1, 3);
        break;
      case Statement::kLaunch:
        ReadLaunch(json.OfSize(6), s);
        break;
    }
    return s;
  }

  // Its operands are the grid, the block and the bytes of dynamic shared memory.
  void ReadLaunch(Json json, Statement& s) {
    s.target = json.At(1).Index(plan_.kernels.size());
    s.operands = ReadExprs(json.At(2), 3);
    for (Expr size : ReadExprs(json.At(3), 3)) s.operands.push_back(size);
    s.operands.push_back(ReadExpr(json.At(4)));
    const std::vector<size_t>& sizes = plan_.kernels[s.target].param_sizes;
    for (size_t i = 0; i < json.At(5).OfSize(sizes.size()).Size(); ++i) {
      const Json arg = json.At(5).At(i);
      const bool is_descriptor = arg.IsList() && arg.At(0).String() == "descriptor";
      arg.Require(is_descriptor ? sizes[i] == kDescriptorBytes : sizes[i] <= 8, "an argument of its parameter's size");
      const auto index = is_descriptor ? uint32_t(arg.OfSize(2).At(1).Index(plan_.descriptors.size())) : ReadExpr(arg);
      s.arguments.push_back({is_descriptor, index});
    }
  }

  Plan plan_;
};

}  // namespace

Plan ReadPlan(PyObject* data) { return PlanReader().Read(Json(data, "plan")); }

}  // namespace launcher
