/* Errors, timeouts and waits, as Python has them. */
#include "native.h"

#include <math.h>
#include <time.h>

/* The library waits on through signals, so a wait is cut into slices of this many seconds. */
#define SLICE 0.05

PyObject *raise_os_error(int code, const char *message) {
  /* The message may quote a name, which is not always UTF-8. */
  PyObject *arguments = Py_BuildValue("(iN)", code, PyUnicode_DecodeFSDefault(message));
  if (arguments != NULL)
    PyErr_SetObject(PyExc_OSError, arguments);
  Py_XDECREF(arguments);
  return NULL;
}

PyObject *raise_status(int status) {
  return raise_os_error(-status, shstore_error_message());
}

int to_timeout(PyObject *given, void *seconds) {
  double timeout = given == Py_None ? INFINITY : PyFloat_AsDouble(given);
  *(double *)seconds = timeout;
  if (timeout >= 0)
    return 1;
  if (!PyErr_Occurred())
    PyErr_Format(PyExc_ValueError, "timeout must be None or at least 0, got %R", given);
  return 0;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int wait_for(int (*attempt)(void *context, double timeout), void *context, double timeout) {
  double deadline = isinf(timeout) ? timeout : now() + timeout;
  for (;;) {
    PyThreadState *thread = PyEval_SaveThread();
    int status = attempt(context, fmin(timeout, SLICE));
    PyEval_RestoreThread(thread);
    if (status == 0)
      return 0;
    if (status != -ETIMEDOUT || timeout <= SLICE) {
      raise_status(status);
      return -1;
    }
    if (PyErr_CheckSignals() < 0)
      return -1;
    /* Not 0, with which an absent name is reported as absent, and not as a timeout. */
    timeout = fmax(deadline - now(), 1e-9);
  }
}

PyObject *import_from(const char *module, const char *name) {
  PyObject *imported = PyImport_ImportModule(module);
  PyObject *member = imported != NULL ? PyObject_GetAttrString(imported, name) : NULL;
  Py_XDECREF(imported);
  return member;
}

PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
  PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
  return type != NULL && PyModule_AddType(module, type) == 0 ? type : NULL;
}

void free_instance(PyObject *instance) {
  PyTypeObject *type = Py_TYPE(instance);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(instance);
  Py_DECREF(type);
}
