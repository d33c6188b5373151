/* Runs the executable made from layer.mlir, with no compiler in the process.
 *
 *   opt-tool --weight-args=w --emit-executable=layer.gsx layer.mlir > /dev/null
 *   cc run_layer.c $(pkg-config --cflags --libs gemmsmith_runtime) -o run_layer
 *   ./run_layer layer.gsx */

#include <gemmsmith/c_api.h>
#include <stdio.h>

static gemmsmith_tensor matrix(float* data, const int64_t* shape) {
  return (gemmsmith_tensor){.data = data, .type = GEMMSMITH_F32, .rank = 2, .shape = shape};
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: run_layer layer.gsx\n");
    return 2;
  }
  float w[] = {1, -1, 2, -2, 3, 2};
  float x[] = {1, 2, 3, 4, 5, 6};
  float y[4];
  const gemmsmith_tensor weight = matrix(w, (const int64_t[]){3, 2});
  const gemmsmith_tensor argument = matrix(x, (const int64_t[]){2, 3});
  const gemmsmith_tensor result = matrix(y, (const int64_t[]){2, 2});

  gemmsmith_executable* executable = NULL;
  gemmsmith_model* model = NULL;
  gemmsmith_error* error = gemmsmith_executable_load_file(argv[1], NULL, &executable);
  if (!error) error = gemmsmith_executable_bind_weights(executable, &weight, 1, &model);
  if (!error) error = gemmsmith_model_run(model, &argument, 1, &result, 1, NULL);

  const int status = error ? 1 : 0;
  if (error) {
    fprintf(stderr, "%s\n", gemmsmith_error_message(error));
  } else {
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
  }
  gemmsmith_error_free(error);
  gemmsmith_model_free(model);
  gemmsmith_executable_free(executable);
  return status;
}
