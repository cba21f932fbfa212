/* Storages as NumPy arrays and PyTorch tensors, and arrays as storages again. */
#include "native.h"

/* The base of an array. It holds a storage, and lends its bytes through the buffer protocol. */
struct memory {
  PyObject base;
  shstore_storage *storage;
  char *start;
  size_t length;
  struct memory *next, **link;
};

/* All of them, newest first, under the GIL. A tensor does not say whose memory it is on, so that is
 * found by its address. */
static struct memory *memories;

static PyTypeObject *memory_type;
static PyObject *ndarray, *dtypes, *types_by_dtype;
/* NULL until tensors are first asked for. */
static PyObject *torch_tensor, *torch_bfloat16, *types_by_torch_dtype, *from_numpy;

static struct {
  PyObject *base, *data_ptr, *dtype, *is_contiguous, *is_cpu, *is_neg, *shape;
} names;

#define INTERN(name) ((names.name = PyUnicode_InternFromString(#name)) != NULL)

static PyObject *memory_of(shstore_storage *storage) {
  struct memory *memory = (struct memory *)PyType_GenericAlloc(memory_type, 0);
  if (memory == NULL)
    return NULL;
  memory->storage = shstore_storage_retain(storage);
  memory->length = shstore_storage_nbytes(storage);
  memory->start = shstore_storage_data(storage);
  /* Given NULL, as an empty storage may have, NumPy would allocate memory of its own. */
  if (memory->start == NULL)
    memory->start = (char *)memory;
  memory->next = memories;
  memory->link = &memories;
  if (memories != NULL)
    memories->link = &memory->next;
  memories = memory;
  return &memory->base;
}

static void memory_dealloc(PyObject *self) {
  struct memory *memory = (struct memory *)self;
  *memory->link = memory->next;
  if (memory->next != NULL)
    memory->next->link = memory->link;
  shstore_storage_release(memory->storage);
  free_instance(self);
}

static int memory_lend(PyObject *self, Py_buffer *view, int flags) {
  struct memory *memory = (struct memory *)self;
  return PyBuffer_FillInfo(view, self, memory->start, (Py_ssize_t)memory->length,
                           shstore_storage_is_readonly(memory->storage), flags);
}

static PyType_Spec memory_spec = {
    .name = "shstore._native.Memory",
    .basicsize = sizeof(struct memory),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, memory_dealloc}, {Py_bf_getbuffer, memory_lend}, {0}},
};

int arrays_init(PyObject *module) {
  bool is_ready = (memory_type = add_type(module, &memory_spec)) != NULL &&
                  (ndarray = import_from("numpy", "ndarray")) != NULL &&
                  (dtypes = import_from("shstore._types", "DTYPES")) != NULL &&
                  (types_by_dtype = import_from("shstore._types", "TYPES")) != NULL &&
                  INTERN(base) && INTERN(data_ptr) && INTERN(dtype) && INTERN(is_contiguous) &&
                  INTERN(is_cpu) && INTERN(is_neg) && INTERN(shape);
  return is_ready ? 0 : -1;
}

const char *tensors_name(enum tensors tensors) {
  return tensors == TORCH ? "torch" : "numpy";
}

static bool is_named(PyObject *given, enum tensors tensors) {
  return PyUnicode_Check(given) &&
         PyUnicode_CompareWithASCIIString(given, tensors_name(tensors)) == 0;
}

static bool import_torch(void) {
  return (types_by_torch_dtype = import_from("shstore._torch", "TYPES")) != NULL &&
         (torch_bfloat16 = import_from("torch", "bfloat16")) != NULL &&
         (torch_tensor = import_from("torch", "Tensor")) != NULL &&
         (from_numpy = import_from("torch", "from_numpy")) != NULL;
}

int to_tensors(PyObject *given, void *tensors) {
  *(enum tensors *)tensors = is_named(given, TORCH) ? TORCH : NUMPY;
  if (is_named(given, TORCH))
    return from_numpy != NULL || import_torch();
  if (is_named(given, NUMPY))
    return 1;
  PyErr_Format(PyExc_ValueError, "tensors must be 'numpy' or 'torch', got %R", given);
  return 0;
}

/* From a storage */

static PyObject *shape_of(const shstore_storage *storage) {
  int dims = shstore_storage_dims(storage);
  PyObject *shape = PyTuple_New(dims);
  for (int dim = 0; dim < dims && shape != NULL; dim++) {
    PyObject *size = PyLong_FromLongLong(shstore_storage_shape(storage)[dim]);
    if (size == NULL || PyTuple_SetItem(shape, dim, size) < 0)
      Py_CLEAR(shape);
  }
  return shape;
}

static PyObject *ndarray_of(shstore_storage *storage, shstore_type type) {
  PyObject *dtype = PyTuple_GetItem(dtypes, type);
  PyObject *shape = dtype != NULL ? shape_of(storage) : NULL;
  PyObject *memory = shape != NULL ? memory_of(storage) : NULL;
  PyObject *array =
      memory != NULL ? PyObject_CallFunctionObjArgs(ndarray, shape, dtype, memory, NULL) : NULL;
  Py_XDECREF(shape);
  Py_XDECREF(memory);
  return array;
}

static PyObject *tensor_of(shstore_storage *storage, shstore_type type) {
  PyObject *array = ndarray_of(storage, type);
  PyObject *tensor = array != NULL ? PyObject_CallFunctionObjArgs(from_numpy, array, NULL) : NULL;
  Py_XDECREF(array);
  return tensor;
}

static PyObject *bfloat16_tensor_of(shstore_storage *storage) {
  PyObject *bits = tensor_of(storage, SHSTORE_INT16);
  PyObject *tensor = bits != NULL ? PyObject_CallMethod(bits, "view", "O", torch_bfloat16) : NULL;
  Py_XDECREF(bits);
  return tensor;
}

PyObject *array_of(shstore_storage *storage, enum tensors tensors) {
  shstore_type type = shstore_storage_type(storage);
  if (shstore_storage_device(storage) >= 0)
    return raise_os_error(EOPNOTSUPP, "the storage is on a GPU, and Python can open only host "
                                      "memory: send s:to \"cpu\"");
  if (tensors == NUMPY)
    return ndarray_of(storage, type);
  return type == SHSTORE_BFLOAT16 ? bfloat16_tensor_of(storage) : tensor_of(storage, type);
}

/* To a storage */

/* A contiguous array or tensor. */
struct layout {
  char *start;
  size_t length;
  shstore_type type;
  int dims;
  int64_t shape[SHSTORE_MAX_DIMS];
  bool is_readonly;
  /* Where the search for its memory starts; NULL if it is known to have its own. */
  const struct memory *likely;
};

/* Each `describe` gives 1 or 0 for whether a storage can have that layout, or -1. */

static int describe_type(PyObject *array, PyObject *types, struct layout *layout) {
  PyObject *dtype = PyObject_GetAttr(array, names.dtype);
  PyObject *type = dtype != NULL ? PyDict_GetItemWithError(types, dtype) : NULL;
  Py_XDECREF(dtype);
  if (type == NULL)
    return PyErr_Occurred() ? -1 : 0;
  layout->type = (shstore_type)PyLong_AsLong(type);
  return 1;
}

static int describe_base(PyObject *array, struct layout *layout) {
  /* Each base is kept alive by the array before it. */
  PyObject *base = array;
  while (PyObject_TypeCheck(base, (PyTypeObject *)ndarray)) {
    if ((base = PyObject_GetAttr(base, names.base)) == NULL)
      return -1;
    Py_DECREF(base);
  }
  if (Py_IS_TYPE(base, memory_type))
    layout->likely = (struct memory *)base;
  else
    layout->likely = base != Py_None ? memories : NULL;
  return 1;
}

static int describe_ndarray(PyObject *array, struct layout *layout) {
  Py_buffer bytes;
  int fits = describe_type(array, types_by_dtype, layout);
  if (fits <= 0)
    return fits;
  if (PyObject_GetBuffer(array, &bytes, PyBUF_STRIDES) < 0)
    return -1;
  fits = bytes.ndim >= 1 && bytes.ndim <= SHSTORE_MAX_DIMS && PyBuffer_IsContiguous(&bytes, 'C');
  layout->start = bytes.buf;
  layout->length = (size_t)bytes.len;
  layout->is_readonly = bytes.readonly != 0;
  for (layout->dims = 0; fits && layout->dims < bytes.ndim; layout->dims++)
    layout->shape[layout->dims] = bytes.shape[layout->dims];
  PyBuffer_Release(&bytes);
  return fits ? describe_base(array, layout) : 0;
}

/* Takes over `answer`, which is NULL after an error. */
static bool is(PyObject *answer, const PyObject *expected) {
  Py_XDECREF(answer);
  return answer == expected;
}

static PyObject *ask(PyObject *tensor, PyObject *method) {
  return PyObject_CallMethodObjArgs(tensor, method, NULL);
}

/* This is several times as quick as tensor.numpy(), which explains whatever fails here. */
static int describe_tensor(PyObject *tensor, struct layout *layout) {
  bool fits = describe_type(tensor, types_by_torch_dtype, layout) == 1 &&
              is(PyObject_GetAttr(tensor, names.is_cpu), Py_True) &&
              is(ask(tensor, names.is_contiguous), Py_True) &&
              is(ask(tensor, names.is_neg), Py_False);
  PyObject *shape = fits ? PyObject_GetAttr(tensor, names.shape) : NULL;
  PyObject *address = shape != NULL ? ask(tensor, names.data_ptr) : NULL;
  Py_ssize_t dims = address != NULL ? PyTuple_Size(shape) : 0;
  fits = dims >= 1 && dims <= SHSTORE_MAX_DIMS;
  layout->start = fits ? PyLong_AsVoidPtr(address) : NULL;
  layout->length = shstore_type_size(layout->type);
  for (layout->dims = 0; fits && layout->dims < dims; layout->dims++) {
    layout->shape[layout->dims] = PyLong_AsLongLong(PyTuple_GetItem(shape, layout->dims));
    layout->length *= (size_t)layout->shape[layout->dims];
  }
  Py_XDECREF(shape);
  Py_XDECREF(address);
  layout->likely = memories;
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_RuntimeError))
    return -1;
  PyErr_Clear();
  return fits && layout->start != NULL;
}

/* The same bytes may be here twice, and a writable array is better sent as writable. */
static const struct memory *find_memory(const struct layout *layout) {
  const struct memory *found = NULL;
  for (const struct memory *memory = layout->likely; memory != NULL; memory = memory->next) {
    size_t offset = (uintptr_t)layout->start - (uintptr_t)memory->start;
    if (offset > memory->length || layout->length > memory->length - offset)
      continue;
    found = memory;
    if (layout->is_readonly || !shstore_storage_is_readonly(memory->storage))
      break;
  }
  return found;
}

static bool is_whole(const shstore_storage *storage, const struct layout *layout) {
  size_t shape_size = (size_t)layout->dims * sizeof(int64_t);
  return shstore_storage_type(storage) == layout->type &&
         shstore_storage_dims(storage) == layout->dims &&
         memcmp(shstore_storage_shape(storage), layout->shape, shape_size) == 0 &&
         shstore_storage_is_readonly(storage) == layout->is_readonly;
}

static int view_of(const struct memory *memory, const struct layout *layout,
                   shstore_storage **view) {
  if (is_whole(memory->storage, layout)) {
    *view = shstore_storage_retain(memory->storage);
    return 0;
  }
  int64_t length = (int64_t)memory->length, offset = layout->start - memory->start;
  shstore_storage *steps[5] = {0};
  int status = shstore_storage_reinterpret(memory->storage, SHSTORE_UINT8, &steps[0]);
  if (status == 0)
    status = shstore_storage_reshape(steps[0], 1, &length, &steps[1]);
  if (status == 0)
    status = shstore_storage_slice(steps[1], offset, (int64_t)layout->length, &steps[2]);
  if (status == 0)
    status = shstore_storage_reinterpret(steps[2], layout->type, &steps[3]);
  if (status == 0)
    status = shstore_storage_reshape(steps[3], layout->dims, layout->shape, &steps[4]);
  if (status == 0 && layout->is_readonly)
    status = shstore_storage_readonly(steps[4], view);
  else if (status == 0)
    *view = shstore_storage_retain(steps[4]);
  for (size_t i = 0; i < sizeof steps / sizeof(shstore_storage *); i++)
    shstore_storage_release(steps[i]);
  return status;
}

int storage_of(PyObject *array, shstore_storage **storage) {
  struct layout layout = {0};
  int fits = 0;
  if (Py_IS_TYPE(array, (PyTypeObject *)ndarray))
    fits = describe_ndarray(array, &layout);
  else if (Py_IS_TYPE(array, (PyTypeObject *)torch_tensor))
    fits = describe_tensor(array, &layout);
  if (fits <= 0 || (uintptr_t)layout.start % shstore_type_size(layout.type) != 0)
    return fits < 0 ? -1 : 0;
  const struct memory *memory = find_memory(&layout);
  int status = memory != NULL ? view_of(memory, &layout, storage)
                              : shstore_storage_wrap(layout.type, layout.dims, layout.shape,
                                                     layout.start, NULL, NULL, storage);
  if (status < 0)
    raise_status(status);
  return status < 0 ? -1 : 1;
}
