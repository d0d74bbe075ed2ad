#include "ir/type.h"

static const struct {
  const char *name;
  int bytes;
  Type computed_as;
} types[TYPE_COUNT] = {
    [TYPE_BOOL] = {"bool", 1, TYPE_BOOL},    [TYPE_INDEX] = {"index", 8, TYPE_INDEX},
    [TYPE_I32] = {"i32", 4, TYPE_I32},       [TYPE_I64] = {"i64", 8, TYPE_I64},
    [TYPE_F32] = {"f32", 4, TYPE_F32},       [TYPE_F64] = {"f64", 8, TYPE_F64},
    [TYPE_I8] = {"i8", 1, TYPE_I32},         [TYPE_U8] = {"u8", 1, TYPE_I32},
    [TYPE_I16] = {"i16", 2, TYPE_I32},       [TYPE_U16] = {"u16", 2, TYPE_I32},
    [TYPE_U32] = {"u32", 4, TYPE_I64},       [TYPE_F16] = {"f16", 2, TYPE_F32},
    [TYPE_BF16] = {"bf16", 2, TYPE_F32},     [TYPE_F8E4M3] = {"f8e4m3", 1, TYPE_F32},
    [TYPE_F8E5M2] = {"f8e5m2", 1, TYPE_F32}, [TYPE_INDEX32] = {"index32", 4, TYPE_INDEX32},
};

const char *type_name(Type type) { return types[type].name; }
int type_bytes(Type type) { return types[type].bytes; }
Type type_computed_as(Type type) { return types[type].computed_as; }
