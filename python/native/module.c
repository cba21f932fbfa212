/* The functions of shstore._native. */
#include "native.h"

/* One of the three is set, once it has been opened. */
struct opening {
  const char *text;
  shstore_storage *storage;
  shstore_channel *channel;
  shstore_topic *topic;
};

/* Each kind refuses the others with -EINVAL. If all do, the storage's message says it best. */
static int try_open(void *context, double timeout) {
  struct opening *opening = context;
  int status = shstore_storage_open(opening->text, timeout, &opening->storage);
  if (status == -EINVAL)
    status = shstore_channel_open(opening->text, 0, &opening->channel);
  if (status == -EINVAL)
    status = shstore_topic_open(opening->text, 0, &opening->topic);
  return status == -EINVAL ? shstore_storage_open(opening->text, 0, &opening->storage) : status;
}

static PyObject *open_text(const char *text, double timeout, enum tensors tensors) {
  struct opening opening = {.text = text};
  if (wait_for(try_open, &opening, timeout) < 0)
    return NULL;
  PyObject *opened = opening.storage != NULL   ? array_of(opening.storage, tensors)
                     : opening.channel != NULL ? channel_of(opening.channel, tensors)
                                               : topic_of(opening.topic, tensors);
  shstore_storage_release(opening.storage);
  shstore_channel_release(opening.channel);
  shstore_topic_release(opening.topic);
  return opened;
}

static PyObject *module_open(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
  static char *names[] = {"handle_or_name", "timeout", "tensors", NULL};
  PyObject *text;
  double timeout = 0;
  enum tensors tensors = NUMPY;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|O&O&:open", names, PyUnicode_FSConverter,
                                   &text, to_timeout, &timeout, to_tensors, &tensors))
    return NULL;
  PyObject *opened = open_text(PyBytes_AsString(text), timeout, tensors);
  Py_DECREF(text);
  return opened;
}

struct making {
  int type, dims;
  int64_t shape[SHSTORE_MAX_DIMS];
  shstore_options options;
  shstore_storage *storage;
};

static int to_shape(PyObject *sizes, void *context) {
  struct making *making = context;
  Py_ssize_t dims = PyTuple_Size(sizes);
  if (dims < 1 || dims > SHSTORE_MAX_DIMS) {
    PyErr_Format(PyExc_ValueError, "shape must have 1 to %d sizes, got %R", SHSTORE_MAX_DIMS,
                 sizes);
    return 0;
  }
  making->dims = (int)dims;
  for (int dim = 0; dim < dims && !PyErr_Occurred(); dim++) {
    making->shape[dim] = PyLong_AsLongLong(PyTuple_GetItem(sizes, dim));
    if (making->shape[dim] < 0 && !PyErr_Occurred())
      PyErr_Format(PyExc_ValueError, "shape must have no negative size, got %R", sizes);
  }
  return !PyErr_Occurred();
}

static int try_new(void *context, double Py_UNUSED(timeout)) {
  struct making *making = context;
  return shstore_storage_new((shstore_type)making->type, making->dims, making->shape,
                             &making->options, &making->storage);
}

static PyObject *module_new(PyObject *Py_UNUSED(module), PyObject *args) {
  struct making making = {0};
  enum tensors tensors;
  if (!PyArg_ParseTuple(args, "iO&zO&:new", &making.type, to_shape, &making, &making.options.name,
                        to_tensors, &tensors) ||
      wait_for(try_new, &making, 0) < 0)
    return NULL;
  PyObject *array = array_of(making.storage, tensors);
  shstore_storage_release(making.storage);
  return array;
}

static bool is_shared(const shstore_storage *storage) {
  shstore_method method = shstore_storage_method(storage);
  return method != SHSTORE_PRIVATE && method != SHSTORE_WRAPPED;
}

static PyObject *handle_of(shstore_storage *storage) {
  char handle[SHSTORE_HANDLE_SIZE];
  int status = shstore_storage_share(storage, NULL, handle, sizeof handle);
  return status < 0 ? raise_status(status) : PyUnicode_FromString(handle);
}

static PyObject *module_share(PyObject *Py_UNUSED(module), PyObject *array) {
  shstore_storage *storage = NULL;
  if (storage_of(array, &storage) < 0)
    return NULL;
  PyObject *handle =
      storage != NULL && is_shared(storage) ? handle_of(storage) : Py_NewRef(Py_None);
  shstore_storage_release(storage);
  return handle;
}

static PyObject *module_trim(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
  shstore_trim();
  return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"open", METHOD(module_open), METH_VARARGS | METH_KEYWORDS,
     "open(handle_or_name, timeout=0, tensors='numpy')\n--\n\n"
     "A storage as an array on the same memory, or a Channel or Topic. It waits up to timeout\n"
     "for a name to appear."},
    {"new", module_new, METH_VARARGS, NULL},
    {"share", module_share, METH_O, NULL},
    {"trim", module_trim, METH_NOARGS, NULL},
    {0},
};

PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shstore._native", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  if (module != NULL && (arrays_init(module) < 0 || endpoints_init(module) < 0 ||
                         PyModule_AddStringConstant(module, "VERSION", SHSTORE_VERSION) < 0))
    Py_CLEAR(module);
  return module;
}
