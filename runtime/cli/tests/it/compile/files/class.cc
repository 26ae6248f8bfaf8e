// Uses the class as a program written for tfcompile does.
#include "class.h"

#include <cassert>
#include <cstdio>

using tests::inner::Counter;

static_assert(Counter::kNumArgs == 4 && Counter::kNumResults == 2 && Counter::kNumVariables == 2, "counts");

int main() {
  Counter counter;
  xlift_threads *threads = xlift_pool_new(0);
  counter.set_thread_pool(threads);
  counter.arg0(0) = 2;
  counter.arg0_data()[1] = 20;
  counter.arg_by(0) = counter.arg_by(1) = 4;
  counter.var_total(0) = 100;
  const int32_t gain[] = {3, 5};
  counter.set_var_gain_data(gain);
  assert(counter.Run() && counter.Run() && counter.error_msg().empty());
  assert(counter.var_total(0) == 104 && counter.var_total(1) == 40 && counter.var_gain(1) == 5);
  assert(counter.result0(0) == 6 && counter.result0(1) == 100);
  assert(counter.result_share(0) == 26 && counter.result1_data()[1] == 10);
  assert(counter.arg1_size() == 8 && counter.result_share_count() == 2 && Counter::ArgSize(3) == 8);
  assert(counter.LookupArgIndex("by") == 1 && counter.LookupResultIndex("share") == 1);
  assert(counter.LookupVariableIndex("total") == 2 && counter.LookupArgIndex("total") == -1);
  assert(counter.ProgramShape()->parameters[0].dimensions[0] == 2);
  counter.arg_by(1) = 0;
  assert(!counter.Run() && !counter.error_msg().empty());
  xlift_pool_free(threads);

  Counter lean(tensorflow::XlaCompiledCpuFunction::AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY);
  assert(!lean.Run());
  int32_t total[] = {6, 10};
  lean.set_arg0_data(gain);
  lean.set_arg_data(1, gain);
  lean.set_var_total_data(total);
  lean.set_var_gain_data(gain);
  assert(lean.Run() && total[1] == 15 && lean.result1(0) == 3);
  std::puts("ok");
}
