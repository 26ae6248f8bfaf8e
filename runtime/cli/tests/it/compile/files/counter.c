/* Updates a variable in place, and meets each kind of failure. */
#include <assert.h>
#include <stdio.h>

#include "net.h"

int main(void) {
  int32_t step[] = {2, 20}, divisor[] = {2, 3}, total[] = {0, 0}, quotient[2];
  const void *args[] = {step, divisor, total};
  void *results[] = {quotient, total};
  char *scratch = malloc(net_scratch_bytes(1) + 64);
  int i, status;
  scratch += (64 - (uintptr_t)scratch % 64) % 64;
  assert(net_NUM_VARIABLES == 1 && !net_initial_value(0));
  for (i = 0; i < 3; i++) assert(net_run(args, results, scratch, NULL) == 0);
  printf("total %d %d, quotient %d %d\n", total[0], total[1], quotient[0], quotient[1]);

  divisor[1] = 0;
  status = net_run(args, results, scratch, NULL);
  assert(status > 0 && total[0] == 6);
  puts(net_error(status));
  assert(net_run(args, results, scratch + 8, NULL) == XLIFT_BAD_SCRATCH);
  args[1] = NULL;
  assert(net_run(args, results, scratch, NULL) == XLIFT_NULL_BUFFER);
  assert(*net_error(12345) && *net_error(-12345));
  return 0;
}
