/* Gemmsmith's C API. Later releases only add to it.
 *
 *   compilation --load--> executable --bind_weights--> model --bind_context--> model --run
 *        `--save--> file --load_file--'
 *
 * A function that can fail returns an error, which the caller frees, or NULL on success. Each
 * object keeps alive what it was made from, so objects may be freed in any order, and NULL may be
 * freed too. Any number of threads may use an executable or a model at once; options and
 * compilations are for one thread at a time.
 *
 * libgemmsmith has every function. libgemmsmith_runtime holds no compiler, and lacks those whose
 * names start with gemmsmith_compilation. */

#ifndef GEMMSMITH_C_API_H_
#define GEMMSMITH_C_API_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GEMMSMITH_VERSION "0.1.0"

/* The version of the library that is loaded. */
const char* gemmsmith_version(void);

/* ---- Errors ---- */

typedef struct gemmsmith_error gemmsmith_error;

enum {
  GEMMSMITH_OK = 0,
  GEMMSMITH_INVALID_ARGUMENT = 1, /* A bad model, option or tensor. */
  GEMMSMITH_NOT_FOUND = 2,        /* A missing file or device. */
  GEMMSMITH_OUT_OF_MEMORY = 3,
  GEMMSMITH_DAMAGED = 4,      /* A file that is cut short or fails its checksum. */
  GEMMSMITH_UNSUPPORTED = 5,  /* Not possible on this machine, in this release or at this point. */
  GEMMSMITH_FAILED = 6,       /* Anything that has no code of its own. */
  GEMMSMITH_CHECK_FAILED = 7, /* An assertion in the model, such as that an index is in range. */
  GEMMSMITH_INTERRUPTED = 8   /* By the interrupt check below. */
};

int32_t gemmsmith_error_code(const gemmsmith_error* error);
const char* gemmsmith_error_message(const gemmsmith_error* error);
void gemmsmith_error_free(gemmsmith_error* error);

/* Sets the function, or NULL, that long calls on the calling thread ask about five times a second
 * whether to stop. If it returns other than 0, the call fails with GEMMSMITH_INTERRUPTED once the
 * op or the compiler's step in hand is over. A model may be run again, but the results and donated
 * arguments of that run hold anything. An interrupted compilation may only be freed. */
typedef int (*gemmsmith_interrupt_check)(void* user);
void gemmsmith_set_interrupt_check(gemmsmith_interrupt_check check, void* user);

/* ---- Tensors ---- */

enum {
  GEMMSMITH_BOOL = 1, /* One byte, 0 or 1. */
  GEMMSMITH_I8 = 2,
  GEMMSMITH_I16 = 3,
  GEMMSMITH_I32 = 4,
  GEMMSMITH_I64 = 5,
  GEMMSMITH_U8 = 6,
  GEMMSMITH_U16 = 7,
  GEMMSMITH_U32 = 8,
  GEMMSMITH_U64 = 9,
  GEMMSMITH_F16 = 10,
  GEMMSMITH_BF16 = 11,
  GEMMSMITH_F32 = 12,
  GEMMSMITH_F64 = 13
};

enum { GEMMSMITH_HOST = 0, GEMMSMITH_CUDA = 1 };

/* A view of an array. Fields that are left zero give a dense, row-major array on the host. */
typedef struct gemmsmith_tensor {
  void* data;
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  /* In elements, of any sign. An argument on the host that is not dense is copied; results, and
   * arguments on a GPU, must be dense. */
  const int64_t* strides;
  int32_t memory;  /* GEMMSMITH_HOST or GEMMSMITH_CUDA. */
  int32_t ordinal; /* Of the GPU. */
  /* Only the bind functions look at these two. Without `release`, they copy what the model needs
   * later. With it, the model may go on reading `data`, which must then not change, and calls
   * release(owner) once when it is done, from any thread, even if the binding fails. */
  void (*release)(void* owner);
  void* owner;
} gemmsmith_tensor;

/* ---- Signatures ---- */

/* When an argument is given: once, once for each request, or on every call. */
enum { GEMMSMITH_WEIGHT = 0, GEMMSMITH_CONTEXT = 1, GEMMSMITH_CALL = 2 };

/* An argument or a result. The library owns it, and may add fields at the end. */
typedef struct gemmsmith_value {
  const char* name; /* The module's name for it, or else "arg3" or "result0". */
  int32_t type;
  int32_t rank;
  /* A size that varies over a range is -1, and `bytes` then is too. So is one that the options of a
   * compilation leave open. */
  const int64_t* shape;
  int64_t bytes;
  int32_t role;
  int32_t donor; /* 1 for an argument that the module marks as one that callers mean to donate. */
  /* For a result of an executable: the argument that it updates with no copy when both are given
   * the same memory. Otherwise -1. */
  int32_t updates;
  /* For an argument, the least and the greatest size of each dimension. Otherwise `shape`. */
  const int64_t* least_shape;
  const int64_t* most_shape;
} gemmsmith_value;

/* It lives as long as the object that gave it. */
typedef struct gemmsmith_signature gemmsmith_signature;

size_t gemmsmith_signature_argument_count(const gemmsmith_signature* signature);
size_t gemmsmith_signature_result_count(const gemmsmith_signature* signature);

/* NULL for an index that is out of range. */
const gemmsmith_value* gemmsmith_signature_argument(const gemmsmith_signature* signature,
                                                    size_t index);
const gemmsmith_value* gemmsmith_signature_result(const gemmsmith_signature* signature,
                                                  size_t index);

/* The index of the argument with this name, or of "argN". -1 if there is none. */
int32_t gemmsmith_signature_find(const gemmsmith_signature* signature, const char* name);

/* ---- Options ---- */

/* Wherever options are taken, NULL gives the defaults, and they are not needed after the call. */
typedef struct gemmsmith_options gemmsmith_options;

gemmsmith_error* gemmsmith_options_create(gemmsmith_options** options);
void gemmsmith_options_free(gemmsmith_options* options);

/* Names and values are those of opt-tool's flags, as in ("autotune-level", "2"); a switch takes
 * "true" or "false". They are checked when the options are used. Loading an executable takes
 * "device", "threads" and "entry". Compiling takes all that `opt-tool --help` lists under "The
 * model", "The device", "Autotuning" and "Passes". "weights" only declares the arguments in a
 * safetensors file to be weights. It and the lists may be set more than once, and add up; for the
 * others the last value holds. */
gemmsmith_error* gemmsmith_options_set(gemmsmith_options* options, const char* name,
                                       const char* value);

enum { GEMMSMITH_NOTE = 0, GEMMSMITH_WARNING = 1, GEMMSMITH_EXPLANATION = 2 };

/* Receives each message as one line, for as long as a compilation made with these options lives.
 * Without it, the library prints nothing. */
typedef void (*gemmsmith_logger)(void* user, int32_t kind, const char* line);
void gemmsmith_options_set_logger(gemmsmith_options* options, gemmsmith_logger logger, void* user);

/* ---- Executables: compiled programs, ready on a device ---- */

typedef struct gemmsmith_executable gemmsmith_executable;

/* An executable file holds native code: trust it as you would a shared library. */
gemmsmith_error* gemmsmith_executable_load_file(const char* path, const gemmsmith_options* options,
                                                gemmsmith_executable** executable);
gemmsmith_error* gemmsmith_executable_load_bytes(const void* bytes, size_t size,
                                                 const gemmsmith_options* options,
                                                 gemmsmith_executable** executable);
void gemmsmith_executable_free(gemmsmith_executable* executable);

const gemmsmith_signature* gemmsmith_executable_signature(const gemmsmith_executable* executable);

/* "cpu", "cuda:N" or "opencl:N". */
const char* gemmsmith_executable_device(const gemmsmith_executable* executable);

/* Uninitialised memory for a result, for callers with no allocator of their own. Host memory is
 * recycled, which spares large results their page faults. `tensor`, its shape included, is valid
 * until the caller calls tensor->release(tensor->owner). For a result whose sizes vary, use
 * gemmsmith_model_allocate_result. */
gemmsmith_error* gemmsmith_executable_allocate_result(const gemmsmith_executable* executable,
                                                      size_t index, int32_t memory,
                                                      gemmsmith_tensor* tensor);

/* ---- Models: executables with their weights, and perhaps their context ---- */

typedef struct gemmsmith_model gemmsmith_model;

/* `weights` holds the weight arguments in order, and may be empty. They must be ready to read. */
gemmsmith_error* gemmsmith_executable_bind_weights(const gemmsmith_executable* executable,
                                                   const gemmsmith_tensor* weights, size_t count,
                                                   gemmsmith_model** model);

/* Takes the weights from safetensors files, by name or as "argN". The model keeps its own copy of
 * what it needs, so the files may then be changed or deleted. */
gemmsmith_error* gemmsmith_executable_bind_weight_files(const gemmsmith_executable* executable,
                                                        const char* const* paths, size_t count,
                                                        gemmsmith_model** model);

/* The same, but the model reads the files in place, where a table takes memory only for the rows
 * that are used. While it lives, the files may be replaced only by renaming. */
gemmsmith_error* gemmsmith_executable_map_weight_files(const gemmsmith_executable* executable,
                                                       const char* const* paths, size_t count,
                                                       gemmsmith_model** model);

/* Writes the weights as they were prepared: merged, quantised and packed. The two functions above
 * take that file in place of the originals, for this executable. */
gemmsmith_error* gemmsmith_model_save_weights(const gemmsmith_model* model, const char* path);

/* Does the work that depends only on the weights and on `context`, the context arguments in order.
 * `stream` is NULL, or the CUDA stream on which they become ready. */
gemmsmith_error* gemmsmith_model_bind_context(const gemmsmith_model* model,
                                              const gemmsmith_tensor* context, size_t count,
                                              void* stream, gemmsmith_model** bound);

/* For a result whose sizes vary. Both take the arguments of a call, and read only their types and
 * shapes. The first writes the result's sizes to `shape`, which has room for its rank. */
gemmsmith_error* gemmsmith_model_result_shape(const gemmsmith_model* model,
                                              const gemmsmith_tensor* arguments,
                                              size_t argument_count, size_t index, int64_t* shape);
gemmsmith_error* gemmsmith_model_allocate_result(const gemmsmith_model* model,
                                                 const gemmsmith_tensor* arguments,
                                                 size_t argument_count, size_t index,
                                                 int32_t memory, gemmsmith_tensor* tensor);

/* `arguments` holds those that are not bound, in order. Only `results` are written; to donate an
 * argument, give its memory for a result too.
 *
 * With a NULL `stream` the results are ready on return. Otherwise the work is ordered on that CUDA
 * stream, and may still be running if every result is on the GPU. For the default stream, pass
 * CU_STREAM_LEGACY or CU_STREAM_PER_THREAD. */
gemmsmith_error* gemmsmith_model_run(const gemmsmith_model* model,
                                     const gemmsmith_tensor* arguments, size_t argument_count,
                                     const gemmsmith_tensor* results, size_t result_count,
                                     void* stream);

void gemmsmith_model_free(gemmsmith_model* model);

/* ---- Compilations: models on their way through the compiler ---- */

typedef struct gemmsmith_compilation gemmsmith_compilation;

/* Fails if a compilation would not know one of the options, or could not read its value. */
gemmsmith_error* gemmsmith_compilation_check_options(const gemmsmith_options* options);

/* Both read StableHLO or annotated MLIR, and choose the device. Rewriting and tuning wait for the
 * first call that needs them, and happen once. `name` stands for the text in messages. */
gemmsmith_error* gemmsmith_compilation_from_file(const char* path, const gemmsmith_options* options,
                                                 gemmsmith_compilation** compilation);
gemmsmith_error* gemmsmith_compilation_from_text(const char* text, size_t size, const char* name,
                                                 const gemmsmith_options* options,
                                                 gemmsmith_compilation** compilation);
void gemmsmith_compilation_free(gemmsmith_compilation* compilation);

const gemmsmith_signature* gemmsmith_compilation_signature(
    const gemmsmith_compilation* compilation);

/* Declares an argument a weight or context. Call it before the three functions below. */
gemmsmith_error* gemmsmith_compilation_set_role(gemmsmith_compilation* compilation, size_t argument,
                                                int32_t role);

gemmsmith_error* gemmsmith_compilation_load(gemmsmith_compilation* compilation,
                                            gemmsmith_executable** executable);

/* Writes an executable file. On failure, an existing file stays as it was. It is an error to name
 * a file that the compilation reads, such as the model or its weights. */
gemmsmith_error* gemmsmith_compilation_save(gemmsmith_compilation* compilation, const char* path);

enum {
  GEMMSMITH_ANNOTATED_MLIR = 0,
  GEMMSMITH_STATISTICS_JSON = 1,
  GEMMSMITH_AUTOTUNING_LOG_TEXT = 2, /* An AutotuningLogs proto. */
  GEMMSMITH_AUTOTUNING_LOG_BINARY = 3,
  GEMMSMITH_EXECUTABLE_BYTES = 4
};

/* The bytes live as long as the compilation, and a zero that `size` does not count follows them. */
gemmsmith_error* gemmsmith_compilation_output(gemmsmith_compilation* compilation, int32_t kind,
                                              const char** bytes, size_t* size);

/* Measures what the option "quantize" costs, given every argument in the host's memory. Call it
 * before the three functions above. The report is JSON that lives until the next call, with
 * relative errors, the worst layer first: {"error": 0.02, "layers": [{"weights": "w1", "error":
 * 0.01}, ...]}. An error is null if it is not finite. */
gemmsmith_error* gemmsmith_compilation_measure_quantization(gemmsmith_compilation* compilation,
                                                            const gemmsmith_tensor* arguments,
                                                            size_t count, const char** report);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* GEMMSMITH_C_API_H_ */
