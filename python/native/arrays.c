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
static PyObject *ndarray, *dtypes, *types_by_dtype, *base_name, *dtype_name;
static PyObject *from_numpy, *torch_bfloat16;

static PyObject *memory_of(shstore_storage *storage) {
  struct memory *memory = (struct memory *)PyType_GenericAlloc(memory_type, 0);
  if (memory == NULL)
    return NULL;
  memory->storage = shstore_storage_retain(storage);
  memory->length = shstore_storage_nbytes(storage);
  memory->start = shstore_storage_data(storage);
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
  /* Given NULL, as an empty storage may have, NumPy would allocate memory of its own. */
  void *start = memory->start != NULL ? (void *)memory->start : memory;
  return PyBuffer_FillInfo(view, self, start, (Py_ssize_t)memory->length,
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
                  (base_name = PyUnicode_InternFromString("base")) != NULL &&
                  (dtype_name = PyUnicode_InternFromString("dtype")) != NULL;
  return is_ready ? 0 : -1;
}

const char *tensors_name(enum tensors tensors) {
  return tensors == TORCH ? "torch" : "numpy";
}

static bool is_named(PyObject *given, enum tensors tensors) {
  return PyUnicode_Check(given) &&
         PyUnicode_CompareWithASCIIString(given, tensors_name(tensors)) == 0;
}

int to_tensors(PyObject *given, void *tensors) {
  *(enum tensors *)tensors = is_named(given, TORCH) ? TORCH : NUMPY;
  if (is_named(given, TORCH))
    return from_numpy != NULL || ((torch_bfloat16 = import_from("torch", "bfloat16")) != NULL &&
                                  (from_numpy = import_from("torch", "from_numpy")) != NULL);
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

static bool contains(const struct memory *memory, const Py_buffer *bytes) {
  size_t offset = (uintptr_t)bytes->buf - (uintptr_t)memory->start;
  return offset <= memory->length && (size_t)bytes->len <= memory->length - offset;
}

/* NULL if the array is not on a storage. */
static const struct memory *find_memory(PyObject *array, const Py_buffer *bytes) {
  /* Each base is kept alive by the array before it. */
  PyObject *base = array;
  while (PyObject_TypeCheck(base, (PyTypeObject *)ndarray)) {
    if ((base = PyObject_GetAttr(base, base_name)) == NULL)
      return NULL;
    Py_DECREF(base);
  }
  if (base == Py_None)
    return NULL;
  if (Py_IS_TYPE(base, memory_type) && bytes->len == 0 && ((struct memory *)base)->length == 0)
    return (struct memory *)base;
  const struct memory *memory = Py_IS_TYPE(base, memory_type) ? (struct memory *)base : memories;
  while (memory != NULL && !contains(memory, bytes))
    memory = memory->next;
  return memory;
}

/* An array's bytes, and what they are. */
struct layout {
  Py_buffer bytes;
  shstore_type type;
  int64_t shape[SHSTORE_MAX_DIMS];
};

static bool is_whole(const struct memory *memory, const struct layout *layout) {
  const shstore_storage *storage = memory->storage;
  size_t shape_size = (size_t)layout->bytes.ndim * sizeof(int64_t);
  return shstore_storage_type(storage) == layout->type &&
         shstore_storage_dims(storage) == layout->bytes.ndim &&
         memcmp(shstore_storage_shape(storage), layout->shape, shape_size) == 0 &&
         shstore_storage_is_readonly(storage) == (layout->bytes.readonly != 0);
}

static int view_of(const struct memory *memory, const struct layout *layout,
                   shstore_storage **view) {
  if (is_whole(memory, layout)) {
    *view = shstore_storage_retain(memory->storage);
    return 0;
  }
  int64_t length = (int64_t)memory->length;
  int64_t offset = length > 0 ? (char *)layout->bytes.buf - memory->start : 0;
  shstore_storage *steps[5] = {0};
  int status = shstore_storage_reinterpret(memory->storage, SHSTORE_UINT8, &steps[0]);
  if (status == 0)
    status = shstore_storage_reshape(steps[0], 1, &length, &steps[1]);
  if (status == 0)
    status = shstore_storage_slice(steps[1], offset, layout->bytes.len, &steps[2]);
  if (status == 0)
    status = shstore_storage_reinterpret(steps[2], layout->type, &steps[3]);
  if (status == 0)
    status = shstore_storage_reshape(steps[3], layout->bytes.ndim, layout->shape, &steps[4]);
  if (status == 0 && layout->bytes.readonly)
    status = shstore_storage_readonly(steps[4], view);
  else if (status == 0)
    *view = shstore_storage_retain(steps[4]);
  for (size_t i = 0; i < sizeof steps / sizeof(shstore_storage *); i++)
    shstore_storage_release(steps[i]);
  return status;
}

/* As storage_of does, it gives 1 or 0 for whether the array fits. After 1, release the bytes. */
static int describe(PyObject *array, struct layout *layout) {
  PyObject *dtype = PyObject_GetAttr(array, dtype_name);
  PyObject *type = dtype != NULL ? PyDict_GetItemWithError(types_by_dtype, dtype) : NULL;
  Py_XDECREF(dtype);
  Py_buffer *bytes = &layout->bytes;
  if (type == NULL || PyObject_GetBuffer(array, bytes, PyBUF_STRIDES) < 0)
    return PyErr_Occurred() ? -1 : 0;
  if (bytes->ndim < 1 || bytes->ndim > SHSTORE_MAX_DIMS || !PyBuffer_IsContiguous(bytes, 'C') ||
      (uintptr_t)bytes->buf % (size_t)bytes->itemsize != 0) {
    PyBuffer_Release(bytes);
    return 0;
  }
  layout->type = (shstore_type)PyLong_AsLong(type);
  for (int dim = 0; dim < bytes->ndim; dim++)
    layout->shape[dim] = bytes->shape[dim];
  return 1;
}

int storage_of(PyObject *array, shstore_storage **storage) {
  struct layout layout;
  int fits = Py_IS_TYPE(array, (PyTypeObject *)ndarray) ? describe(array, &layout) : 0;
  if (fits <= 0)
    return fits;
  const struct memory *memory = find_memory(array, &layout.bytes);
  int status = 0;
  if (memory != NULL)
    status = view_of(memory, &layout, storage);
  else if (!PyErr_Occurred())
    status = shstore_storage_wrap(layout.type, layout.bytes.ndim, layout.shape, layout.bytes.buf,
                                  NULL, NULL, storage);
  if (status < 0)
    raise_status(status);
  PyBuffer_Release(&layout.bytes);
  return PyErr_Occurred() ? -1 : 1;
}
