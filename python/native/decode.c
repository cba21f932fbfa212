/* The parts of a received message, which the library has checked, as a Python value. */
#include "native.h"

struct decoder {
  const shstore_message *message;
  enum tensors tensors;
  const shstore_value *parts;
  size_t next;
  /* By part, the list or dict that was made of it. */
  PyObject **tables;
};

static PyObject *get_value(struct decoder *decoder);

static PyObject *get_object(const struct decoder *decoder, size_t index) {
  shstore_storage *storage = shstore_message_storage(decoder->message, index);
  if (storage != NULL)
    return array_of(storage, decoder->tensors);
  shstore_channel *channel = shstore_message_channel(decoder->message, index);
  if (channel != NULL)
    return channel_of(channel, decoder->tensors);
  shstore_topic *topic = shstore_message_topic(decoder->message, index);
  if (topic != NULL)
    return topic_of(topic, decoder->tensors);
  return raise_os_error(ENOMSG, "the message has a lock, a string list or a dictionary, and Python "
                                "can open only storages, channels and topics");
}

/* The part after the value that starts at `part`. */
static const shstore_value *skip(const shstore_value *part) {
  for (uint64_t left = 1; left > 0; left--, part++)
    if (part->kind == SHSTORE_VALUE_TABLE)
      left += part->as.table.items + 2 * (uint64_t)part->as.table.pairs;
  return part;
}

/* Whether its keys are 1 to n. Lua sends those that were set out of order as pairs. */
static bool is_list(const shstore_value *table) {
  int64_t items = table->as.table.items, pairs = table->as.table.pairs;
  const shstore_value *part = table + 1;
  for (int64_t i = 0; i < items && pairs > 0; i++)
    part = skip(part);
  for (int64_t i = 0; i < pairs; i++, part = skip(part + 1))
    if (part->kind != SHSTORE_VALUE_INTEGER || part->as.integer <= items ||
        part->as.integer > items + pairs)
      return false;
  return true;
}

static int fill_list(struct decoder *decoder, const shstore_value *table, PyObject *list) {
  Py_ssize_t items = table->as.table.items, length = PyList_Size(list);
  /* Only a key that came twice leaves one of these. */
  for (Py_ssize_t i = 0; i < length; i++)
    PyList_SetItem(list, i, Py_NewRef(Py_None));
  for (Py_ssize_t i = 0; i < length; i++) {
    Py_ssize_t place = i < items ? i : decoder->parts[decoder->next++].as.integer - 1;
    PyObject *item = get_value(decoder);
    if (item == NULL || PyList_SetItem(list, place, item) < 0)
      return -1;
  }
  return 0;
}

static PyObject *get_key(struct decoder *decoder) {
  const shstore_value *part = &decoder->parts[decoder->next];
  if (part->kind == SHSTORE_VALUE_TABLE || part->kind == SHSTORE_VALUE_REPEAT ||
      part->kind == SHSTORE_VALUE_OBJECT)
    return raise_os_error(ENOMSG, "the message has a key that is not a string, a number or a "
                                  "boolean, which a dict cannot hold");
  if (part->kind != SHSTORE_VALUE_STRING)
    return get_value(decoder);
  decoder->next++;
  return PyUnicode_DecodeUTF8(part->as.string.bytes, (Py_ssize_t)part->as.string.length,
                              "surrogateescape");
}

static int fill_dict(struct decoder *decoder, const shstore_value *table, PyObject *dict) {
  size_t items = table->as.table.items;
  int status = 0;
  for (size_t i = 0; i < items + table->as.table.pairs && status == 0; i++) {
    PyObject *key = i < items ? PyLong_FromSize_t(i + 1) : get_key(decoder);
    PyObject *value = key != NULL ? get_value(decoder) : NULL;
    status = value != NULL ? PyDict_SetItem(dict, key, value) : -1;
    Py_XDECREF(key);
    Py_XDECREF(value);
  }
  return status;
}

static PyObject *get_table(struct decoder *decoder, const shstore_value *table) {
  bool as_list = is_list(table);
  Py_ssize_t length = (Py_ssize_t)table->as.table.items + table->as.table.pairs;
  PyObject *made = as_list ? PyList_New(length) : PyDict_New();
  decoder->tables[table - decoder->parts] = made;
  if (made == NULL || (as_list ? fill_list : fill_dict)(decoder, table, made) < 0)
    return NULL;
  return Py_NewRef(made);
}

static PyObject *get_value(struct decoder *decoder) {
  const shstore_value *part = &decoder->parts[decoder->next++];
  switch (part->kind) {
  case SHSTORE_VALUE_NIL:
    return Py_NewRef(Py_None);
  case SHSTORE_VALUE_BOOLEAN:
    return PyBool_FromLong(part->as.boolean);
  case SHSTORE_VALUE_INTEGER:
    return PyLong_FromLongLong(part->as.integer);
  case SHSTORE_VALUE_UINT64:
    return PyLong_FromUnsignedLongLong(part->as.uint64);
  case SHSTORE_VALUE_NUMBER:
    return PyFloat_FromDouble(part->as.number);
  case SHSTORE_VALUE_STRING:
    return PyBytes_FromStringAndSize(part->as.string.bytes, (Py_ssize_t)part->as.string.length);
  case SHSTORE_VALUE_OBJECT:
    return get_object(decoder, part->as.index);
  case SHSTORE_VALUE_TABLE:
    return get_table(decoder, part);
  case SHSTORE_VALUE_REPEAT:
    return Py_NewRef(decoder->tables[part->as.index]);
  }
  return raise_os_error(ENOMSG, "the message has a value that this package does not know");
}

PyObject *decode(const shstore_message *message, enum tensors tensors) {
  size_t count;
  struct decoder decoder = {message, tensors, shstore_message_value(message, &count), 0, NULL};
  decoder.tables = PyMem_Calloc(count, sizeof(PyObject *));
  if (decoder.tables == NULL)
    return PyErr_NoMemory();
  PyObject *value = get_value(&decoder);
  for (size_t i = 0; i < count; i++)
    Py_XDECREF(decoder.tables[i]);
  PyMem_Free(decoder.tables);
  return value;
}
