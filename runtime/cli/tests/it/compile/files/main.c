/* main WORKERS SIZE...: runs net on the file `inputs`, and prints the bytes of its results. */
#include <stdio.h>

#include "net.h"

int main(int argc, char **argv) {
  const void *args[net_NUM_ARGS];
  void *results[net_NUM_RESULTS];
  size_t workers = (size_t)atol(argv[1]), sizes[net_NUM_ARGS + net_NUM_RESULTS];
  xlift_threads *threads = workers > 1 ? xlift_pool_new(workers) : NULL;
  char *scratch = (char *)malloc(net_scratch_bytes(workers) + 64);
  FILE *inputs = fopen("inputs", "rb");
  int i, status = 0;
  for (i = 0; i < argc - 2; i++) {
    /* Tensors need only the alignment of their elements. */
    char *buffer = (char *)malloc((sizes[i] = (size_t)atol(argv[i + 2])) + 8) + 8;
    if (i >= net_NUM_ARGS) results[i - net_NUM_ARGS] = buffer;
    else if (fread(buffer, 1, sizes[i], inputs) == sizes[i]) args[i] = buffer;
    else return 2;
  }
  scratch += (64 - (uintptr_t)scratch % 64) % 64;
  for (i = 0; i < 2 && !status; i++) status = net_run(args, results, scratch, threads);
  xlift_pool_free(threads);
  if (status) {
    fputs(net_error(status), stderr);
    return 3;
  }
  for (i = 0; i < net_NUM_RESULTS; i++) fwrite(results[i], 1, sizes[net_NUM_ARGS + i], stdout);
  return 0;
}
