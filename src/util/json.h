/*
 * json.h
 *		Reading and building the small jsonb documents that the catalog holds.
 */
#ifndef BULKLOAD_JSON_H
#define BULKLOAD_JSON_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

extern Jsonb *json_parse(const char *text);
extern Jsonb *json_from_datum(Datum value, Oid type);
extern char *json_print(Jsonb *json);

/* A missing key reads as JSON's null does: NULL, false, or the fallback. */
extern JsonbValue *json_get(Jsonb *object, const char *key);
extern char *json_text(Jsonb *object, const char *key);
extern int64 json_int(Jsonb *object, const char *key, int64 fallback);
extern bool json_bool(Jsonb *object, const char *key);
extern Jsonb *json_child(Jsonb *object, const char *key);

extern char *json_scalar_text(JsonbValue *value);
extern List *json_elements(Jsonb *array);
extern List *json_keys(Jsonb *object);

/* These return a new object; a NULL object counts as empty. */
extern Jsonb *json_with_json(Jsonb *object, const char *key, Jsonb *value);
extern Jsonb *json_with_text(Jsonb *object, const char *key, const char *value);
extern Jsonb *json_without(Jsonb *object, const char *key);
extern Jsonb *json_merge(Jsonb *object, Jsonb *overrides);

#endif
