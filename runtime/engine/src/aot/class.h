#ifndef XLIFT_COMPILED_FUNCTION_DEFINED
#define XLIFT_COMPILED_FUNCTION_DEFINED

#include <complex>
#include <cstring>
#include <string>
#include <vector>

namespace xlift {

// One argument, result or variable.
struct Buffer {
  std::string name;
  std::string type;
  std::vector<int64_t> dimensions;
  size_t bytes;
};

// The variables follow the other parameters, and those that are written follow the other results.
struct ProgramShape {
  std::vector<Buffer> parameters;
  std::vector<Buffer> results;
};

// The base of each generated class. One instance serves one thread at a time.
class CompiledFunction {
 public:
  enum class AllocMode {
    // The instance owns all buffers.
    ARGS_VARIABLES_RESULTS_PROFILES_AND_TEMPS,
    // The caller sets the arguments and variables before running.
    RESULTS_PROFILES_AND_TEMPS_ONLY,
  };

  CompiledFunction(const CompiledFunction &) = delete;
  CompiledFunction &operator=(const CompiledFunction &) = delete;
  virtual ~CompiledFunction() {}

  // Runs on these threads, such as those of xlift_pool_new, or with null on the caller's alone.
  void set_thread_pool(const xlift_threads *threads) {
    threads_ = threads;
    scratch_.resize(program_.scratch_bytes(threads ? threads->workers : 1) + kAlign);
  }

  // Computes the results and updates the variables, or returns false and leaves the reason in error_msg.
  bool Run() {
    for (size_t i = 0; i < program_.written.size(); i++) {
      results_[program_.results + i] = const_cast<void *>(args_[program_.written[i]]);
    }
    status_ = program_.run(args_.data(), results_.data(), Aligned(scratch_), threads_);
    return status_ == 0;
  }

  std::string error_msg() const { return status_ ? program_.error(status_) : ""; }

  int num_args() const { return static_cast<int>(program_.args); }
  int num_variables() const { return static_cast<int>(program_.args - program_.feeds); }
  int num_results() const { return static_cast<int>(program_.results); }
  int arg_size(size_t i) const { return static_cast<int>(program_.shape.parameters[i].bytes); }

  void *arg_data(size_t i) { return const_cast<void *>(args_[i]); }
  const void *arg_data(size_t i) const { return args_[i]; }
  // The buffer stays the caller's, and must not overlap a result.
  void set_arg_data(size_t i, const void *data) { args_[i] = data; }
  void *result_data(size_t i) { return results_[i]; }
  const void *result_data(size_t i) const { return results_[i]; }

  // Each gives the index for arg_data or result_data, or -1 for an unknown name.
  int LookupArgIndex(const std::string &name) const { return Find(program_.shape.parameters, 0, program_.feeds, name); }
  int LookupVariableIndex(const std::string &name) const {
    return Find(program_.shape.parameters, program_.feeds, program_.args, name);
  }
  int LookupResultIndex(const std::string &name) const { return Find(program_.shape.results, 0, program_.results, name); }
  bool HasNameIndices() const { return true; }

  const xlift::ProgramShape *ProgramShape() const { return &program_.shape; }

 protected:
  struct Program {
    int (*run)(const void *const *, void *const *, void *, const xlift_threads *);
    size_t (*scratch_bytes)(size_t);
    const char *(*error)(int);
    const void *(*initial_value)(size_t);
    xlift::ProgramShape shape;
    // The parameters from `feeds` on are variables, and those from `args` on are private state.
    size_t feeds, args, results;
    // The parameters that are written.
    std::vector<size_t> written;
  };

  CompiledFunction(const Program &program, AllocMode mode)
      : program_(program), args_(program.shape.parameters.size()), results_(program.shape.results.size()) {
    storage_.reserve(args_.size() + results_.size());
    size_t first_owned = mode == AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY ? program.args : 0;
    for (size_t i = first_owned; i < args_.size(); i++) args_[i] = Allocate(program.shape.parameters[i].bytes);
    for (size_t i = 0; i < program.written.size(); i++) {
      size_t arg = program.written[i];
      const void *initial = program.initial_value(i);
      if (initial && args_[arg]) std::memcpy(arg_data(arg), initial, program.shape.parameters[arg].bytes);
    }
    for (size_t i = 0; i < program.results; i++) results_[i] = Allocate(program.shape.results[i].bytes);
    set_thread_pool(nullptr);
  }

 private:
  static const size_t kAlign = 64;

  static void *Aligned(std::vector<char> &bytes) {
    return bytes.data() + (kAlign - reinterpret_cast<uintptr_t>(bytes.data()) % kAlign) % kAlign;
  }

  static int Find(const std::vector<Buffer> &buffers, size_t begin, size_t end, const std::string &name) {
    for (size_t i = begin; i < end; i++) {
      if (!name.empty() && buffers[i].name == name) return static_cast<int>(i);
    }
    return -1;
  }

  void *Allocate(size_t bytes) {
    storage_.emplace_back(bytes + kAlign);
    return Aligned(storage_.back());
  }

  const Program program_;
  std::vector<const void *> args_;
  std::vector<void *> results_;
  std::vector<std::vector<char>> storage_;
  std::vector<char> scratch_;
  const xlift_threads *threads_ = nullptr;
  int status_ = 0;
};

}  // namespace xlift

// Define XLIFT_NO_TENSORFLOW_NAMES in a program that also has TensorFlow's class of this name.
#ifndef XLIFT_NO_TENSORFLOW_NAMES
namespace tensorflow {
using XlaCompiledCpuFunction = xlift::CompiledFunction;
}
#endif

#endif
