/* What bench/pool.lua measures parallel_for against. */
#include <stdint.h>
#include <time.h>

static void run_empty_loops(int threads, int64_t loops) {
  for (int64_t loop = 0; loop < loops; loop++) {
#pragma omp parallel for num_threads(threads)
    for (int i = 0; i < threads; i++)
      __asm__ volatile("");
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* The seconds that so many empty loops take, once the threads have started. */
__attribute__((visibility("default"))) double bench_openmp(int threads, int64_t loops) {
  run_empty_loops(threads, 100);
  double start = now();
  run_empty_loops(threads, loops);
  return now() - start;
}
