#include "core/files/foreign.h"

#include <string.h>

#include "core/base/error.h"

#define SAMPLE_BYTES 512
#define TAR_MAGIC_OFFSET 257

#define HAS(bytes, text) (memcmp(bytes, text, sizeof(text) - 1) == 0)
#define WITH_DATA(call) ": read it with " call ", of shstore.data"
#define WITH_IMAGE ": read it with image.load, of shstore.image"

/* What lies past the end of the file stays zero. */
static void read_sample(const char *path, uint8_t sample[static SAMPLE_BYTES]) {
  struct shs_saved_error error;
  shs_error_save(&error);
  struct shs_stream again = {.path = path};
  if (shs_stream_open(&again) == 0 && again.regular)
    (void)shs_stream_read(&again, sample, SAMPLE_BYTES, "start");
  (void)shs_stream_close(&again, 0);
  shs_error_restore(&error);
}

static bool is_safetensors(const uint8_t *sample) {
  const char *json = (const char *)sample + 8;
  return HAS(json, "{\"__metadata__\"") || (json[0] == '{' && strstr(json, "\"data_offsets\""));
}

static bool is_tar(const uint8_t *sample) {
  const uint8_t *magic = sample + TAR_MAGIC_OFFSET;
  return HAS(magic, "ustar\00000") || HAS(magic, "ustar  \0");
}

/* Two zeros, a type, the number of dimensions, and the first size. */
static bool is_idx(const uint8_t *sample) {
  return HAS(sample, "\0\0") && sample[2] >= 0x08 && sample[2] <= 0x0e && sample[3] > 0 &&
         !HAS(sample + 4, "\0\0\0\0");
}

/* The tag of a table or an object, and the first index. */
static bool is_t7(const uint8_t *sample) {
  return (sample[0] == 3 || sample[0] == 4) && HAS(sample + 1, "\0\0\0\1\0\0\0");
}

static struct shs_foreign identify(const uint8_t *sample) {
  if (is_safetensors(sample))
    return (struct shs_foreign){"this is a safetensors file" WITH_DATA("data.load"), false, true};
  if (is_tar(sample))
    return (struct shs_foreign){"this is a tar archive" WITH_DATA("data.tar"), false, true};
  if (HAS(sample, "PK\3\4") || HAS(sample, "PK\5\6"))
    return (struct shs_foreign){"this is a .npz (zip) archive" WITH_DATA("data.load"), true, false};
  if (HAS(sample, "\x1f\x8b\x08")) {
    /* The level of compression, and Unix or no system. */
    bool certain = (sample[8] & ~6) == 0 && (sample[9] == 3 || sample[9] == 255);
    return (struct shs_foreign){"this is compressed with gzip: read IDX with data.load and a tar "
                                "with data.tar, of shstore.data, and anything else from a pipe",
                                true, certain};
  }
  if (is_idx(sample))
    return (struct shs_foreign){.advice = "this is an IDX file" WITH_DATA("data.load")};
  if (is_t7(sample))
    return (struct shs_foreign){.advice = "this is a Torch7 .t7 file" WITH_DATA("data.load")};
  if (HAS(sample, "\xff\xd8\xff") && !HAS(sample + 4, "\0\0\0\0"))
    return (struct shs_foreign){.advice = "this is a JPEG image" WITH_IMAGE};
  if (HAS(sample, "\x89PNG\r\n"))
    return (struct shs_foreign){.advice = "this is a PNG image" WITH_IMAGE};
  return (struct shs_foreign){0};
}

struct shs_foreign shs_foreign_identify(const struct shs_stream *stream,
                                        const uint8_t start[static SHS_FOREIGN_START_BYTES]) {
  uint8_t sample[SAMPLE_BYTES + 1] = {0}; /* and a zero that ends a search */
  memcpy(sample, start, SHS_FOREIGN_START_BYTES);
  if (stream->path != NULL && stream->regular)
    read_sample(stream->path, sample);
  return identify(sample);
}
