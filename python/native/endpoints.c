/* The types Channel and Topic. */
#include "native.h"

#include <math.h>
#include <unistd.h>

/* One of `channel` and `topic` is set. */
struct endpoint {
  PyObject base;
  shstore_channel *channel;
  shstore_topic *topic;
  enum tensors tensors;
  /* What was received just as a signal's handler raised, in a list, and by which process. */
  PyObject *unread;
  pid_t reader;
};

static PyTypeObject *channel_type, *topic_type;

static struct endpoint *new_endpoint(PyTypeObject *type, enum tensors tensors) {
  struct endpoint *endpoint = (struct endpoint *)PyType_GenericAlloc(type, 0);
  if (endpoint == NULL)
    return NULL;
  endpoint->tensors = tensors;
  if ((endpoint->unread = PyList_New(0)) == NULL)
    Py_CLEAR(endpoint);
  return endpoint;
}

PyObject *channel_of(shstore_channel *channel, enum tensors tensors) {
  struct endpoint *endpoint = new_endpoint(channel_type, tensors);
  if (endpoint != NULL)
    endpoint->channel = shstore_channel_retain(channel);
  return (PyObject *)endpoint;
}

PyObject *topic_of(shstore_topic *topic, enum tensors tensors) {
  struct endpoint *endpoint = new_endpoint(topic_type, tensors);
  if (endpoint != NULL)
    endpoint->topic = shstore_topic_retain(topic);
  return (PyObject *)endpoint;
}

const shstore_object *endpoint_object(PyObject *value) {
  if (Py_IS_TYPE(value, channel_type))
    return shstore_channel_object(((struct endpoint *)value)->channel);
  if (Py_IS_TYPE(value, topic_type))
    return shstore_topic_object(((struct endpoint *)value)->topic);
  return NULL;
}

static PyObject *endpoint_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  bool is_topic = type == topic_type;
  char *names[] = {is_topic ? "keep" : "capacity", "name", "tensors", NULL};
  long long size = is_topic ? 1 : 64;
  shstore_options options = {0};
  enum tensors tensors = NUMPY;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, is_topic ? "|LzO&:Topic" : "|LzO&:Channel",
                                   names, &size, &options.name, to_tensors, &tensors))
    return NULL;
  struct endpoint *endpoint = new_endpoint(type, tensors);
  if (endpoint == NULL)
    return NULL;
  int status = is_topic ? shstore_topic_new(size, &options, &endpoint->topic)
                        : shstore_channel_new(size, &options, &endpoint->channel);
  if (status < 0) {
    raise_status(status);
    Py_CLEAR(endpoint);
  }
  return (PyObject *)endpoint;
}

static void endpoint_dealloc(PyObject *self) {
  struct endpoint *endpoint = (struct endpoint *)self;
  Py_XDECREF(endpoint->unread);
  shstore_channel_release(endpoint->channel);
  shstore_topic_release(endpoint->topic);
  free_instance(self);
}

static PyObject *endpoint_share(struct endpoint *self, PyObject *Py_UNUSED(none)) {
  char handle[SHSTORE_HANDLE_SIZE];
  int status = self->topic != NULL
                   ? shstore_topic_share(self->topic, NULL, handle, sizeof handle)
                   : shstore_channel_share(self->channel, NULL, handle, sizeof handle);
  return status < 0 ? raise_status(status) : PyUnicode_FromString(handle);
}

static PyObject *endpoint_reduce(struct endpoint *self, PyObject *Py_UNUSED(none)) {
  PyObject *open = import_from("shstore._native", "open");
  if (open == NULL)
    return NULL;
  return Py_BuildValue("N(Nis)", open, endpoint_share(self, NULL), 0, tensors_name(self->tensors));
}

static PyObject *endpoint_fileno(struct endpoint *self, PyObject *Py_UNUSED(none)) {
  int fd;
  int status = self->topic != NULL ? shstore_topic_fd(self->topic, &fd)
                                   : shstore_channel_fd(self->channel, &fd);
  return status < 0 ? raise_status(status) : PyLong_FromLong(fd);
}

/* Sending */

struct sending {
  const struct endpoint *endpoint;
  struct encoded value;
  uint64_t number;
};

static int try_send(void *context, double timeout) {
  struct sending *sending = context;
  const struct vector *parts = &sending->value.parts, *objects = &sending->value.objects;
  if (sending->endpoint->topic != NULL)
    return shstore_topic_publish_value(sending->endpoint->topic, parts->items, parts->count,
                                       objects->items, objects->count, &sending->number);
  return shstore_channel_send_value(sending->endpoint->channel, parts->items, parts->count,
                                    objects->items, objects->count, timeout);
}

static int send_value(struct sending *sending, PyObject *value, double timeout) {
  int status = encode(value, &sending->value);
  if (status == 0)
    status = wait_for(try_send, sending, timeout);
  encoded_release(&sending->value);
  return status;
}

static PyObject *channel_send(struct endpoint *self, PyObject *args, PyObject *keywords) {
  static char *names[] = {"value", "timeout", NULL};
  PyObject *value;
  double timeout = INFINITY;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O&:send", names, &value, to_timeout,
                                   &timeout) ||
      send_value(&(struct sending){.endpoint = self}, value, timeout) < 0)
    return NULL;
  return Py_NewRef(Py_None);
}

static PyObject *topic_publish(struct endpoint *self, PyObject *value) {
  struct sending sending = {.endpoint = self};
  return send_value(&sending, value, 0) < 0 ? NULL : PyLong_FromUnsignedLongLong(sending.number);
}

static PyObject *channel_close(struct endpoint *self, PyObject *Py_UNUSED(none)) {
  shstore_channel_close(self->channel);
  return Py_NewRef(Py_None);
}

/* Receiving */

struct receiving {
  const struct endpoint *endpoint;
  shstore_message *message;
};

static int try_receive(void *context, double timeout) {
  struct receiving *receiving = context;
  if (receiving->endpoint->topic != NULL)
    return shstore_topic_receive_value(receiving->endpoint->topic, timeout, &receiving->message);
  return shstore_channel_receive_value(receiving->endpoint->channel, timeout, &receiving->message);
}

static int try_latest(void *context, double Py_UNUSED(timeout)) {
  struct receiving *receiving = context;
  return shstore_topic_latest_value(receiving->endpoint->topic, &receiving->message);
}

/* A channel's value, or a topic's with its number. */
static PyObject *take(const struct endpoint *endpoint, int (*attempt)(void *, double),
                      double timeout) {
  struct receiving receiving = {endpoint, NULL};
  if (wait_for(attempt, &receiving, timeout) < 0)
    return NULL;
  PyObject *value = decode(receiving.message, endpoint->tensors);
  if (endpoint->topic != NULL)
    value = Py_BuildValue("NK", value, shstore_message_number(receiving.message));
  shstore_message_release(receiving.message);
  return value;
}

/* In the child of a fork, what is unread is still the parent's. */
static bool has_unread(struct endpoint *endpoint) {
  if (PyList_Size(endpoint->unread) > 0 && endpoint->reader != getpid())
    PyList_SetSlice(endpoint->unread, 0, PY_SSIZE_T_MAX, NULL);
  return PyList_Size(endpoint->unread) > 0;
}

static PyObject *endpoint_receive(struct endpoint *self, PyObject *args, PyObject *keywords) {
  static char *names[] = {"timeout", NULL};
  double timeout = INFINITY;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O&:receive", names, to_timeout, &timeout))
    return NULL;
  PyObject *value = has_unread(self) ? PyObject_CallMethod(self->unread, "pop", NULL)
                                     : take(self, try_receive, timeout);
  /* A signal that came during the last slice of the wait would otherwise raise in the caller,
   * before the value was stored. */
  if (value == NULL || PyErr_CheckSignals() == 0)
    return value;
  self->reader = getpid();
  PyList_Append(self->unread, value);
  Py_DECREF(value);
  return NULL;
}

static PyObject *topic_latest(struct endpoint *self, PyObject *Py_UNUSED(none)) {
  return take(self, try_latest, 0);
}

/* The types */

#define COMMON_METHODS                                                                             \
  {"fileno", METHOD(endpoint_fileno), METH_NOARGS,                                                 \
   "fileno($self)\n--\n\nA descriptor that is readable whenever receive(0) may give something."},  \
      {"share", METHOD(endpoint_share), METH_NOARGS,                                               \
       "share($self)\n--\n\nA handle for shstore.open, in any process of this user."},             \
  {                                                                                                \
    "__reduce__", METHOD(endpoint_reduce), METH_NOARGS, NULL                                       \
  }

static PyMethodDef channel_methods[] = {
    {"send", METHOD(channel_send), METH_VARARGS | METH_KEYWORDS,
     "send($self, value, timeout=None)\n--\n\nWaits for room, and queues the value."},
    {"receive", METHOD(endpoint_receive), METH_VARARGS | METH_KEYWORDS,
     "receive($self, timeout=None)\n--\n\nWaits for the oldest value, and takes it."},
    {"close", METHOD(channel_close), METH_NOARGS,
     "close($self)\n--\n\nEnds sending in every process. What is queued can still be received."},
    COMMON_METHODS,
    {0},
};

static PyMethodDef topic_methods[] = {
    {"publish", METHOD(topic_publish), METH_O,
     "publish($self, value, /)\n--\n\nGives the value's number, from 1. It waits for no reader."},
    {"latest", METHOD(topic_latest), METH_NOARGS,
     "latest($self)\n--\n\nThe newest value and its number."},
    {"receive", METHOD(endpoint_receive), METH_VARARGS | METH_KEYWORDS,
     "receive($self, timeout=None)\n--\n\n"
     "The oldest kept value that this object has not given yet, and its number."},
    COMMON_METHODS,
    {0},
};

static PyTypeObject *add_endpoint_type(PyObject *module, const char *name, char *doc,
                                       PyMethodDef *methods) {
  PyType_Slot slots[] = {
      {Py_tp_new, endpoint_new},
      {Py_tp_dealloc, endpoint_dealloc},
      {Py_tp_methods, methods},
      {Py_tp_doc, doc},
      {0},
  };
  unsigned flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE;
  return add_type(module, &(PyType_Spec){name, sizeof(struct endpoint), 0, flags, slots});
}

int endpoints_init(PyObject *module) {
  channel_type = add_endpoint_type(module, "shstore.Channel",
                                   "Channel(capacity=64, name=None, tensors='numpy')\n--\n\n"
                                   "A bounded queue for many senders and receivers.",
                                   channel_methods);
  if (channel_type == NULL)
    return -1;
  topic_type = add_endpoint_type(module, "shstore.Topic",
                                 "Topic(keep=1, name=None, tensors='numpy')\n--\n\n"
                                 "News for any number of readers. It keeps the last values.",
                                 topic_methods);
  return topic_type != NULL ? 0 : -1;
}
