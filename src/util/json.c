/*
 * json.c
 *		Reading and building the small jsonb documents that the catalog holds.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "compat.h"
#include "util/json.h"

Jsonb *
json_parse(const char *text)
{
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(text)));
}

char *
json_print(Jsonb *json)
{
	return JsonbToCString(NULL, &json->root, (int) VARSIZE(json));
}

JsonbValue *
json_get(Jsonb *object, const char *key)
{
	JsonbValue *value;

	if (object == NULL || !JB_ROOT_IS_OBJECT(object))
		return NULL;
	value = getKeyJsonValueFromContainer(&object->root, key, (int) strlen(key), NULL);
	return value && value->type != jbvNull ? value : NULL;
}

/* A string without its quotes, or any other value as JSON writes it. */
char *
json_scalar_text(JsonbValue *value)
{
	if (value == NULL || value->type == jbvNull)
		return NULL;
	if (value->type == jbvString)
		return pnstrdup(value->val.string.val, value->val.string.len);
	return json_print(JsonbValueToJsonb(value));
}

char *
json_text(Jsonb *object, const char *key)
{
	return json_scalar_text(json_get(object, key));
}

int64
json_int(Jsonb *object, const char *key, int64 fallback)
{
	JsonbValue *value = json_get(object, key);

	if (value == NULL)
		return fallback;
	if (value->type == jbvNumeric)
		return DatumGetInt64(
			DirectFunctionCall1(numeric_int8, NumericGetDatum(value->val.numeric)));
	return pg_strtoint64(json_scalar_text(value));
}

bool
json_bool(Jsonb *object, const char *key)
{
	JsonbValue *value = json_get(object, key);

	if (value == NULL)
		return false;
	if (value->type == jbvBool)
		return value->val.boolean;
	return DatumGetBool(
		DirectFunctionCall1(boolin, CStringGetDatum(json_scalar_text(value))));
}

Jsonb *
json_child(Jsonb *object, const char *key)
{
	JsonbValue *value = json_get(object, key);

	return value ? JsonbValueToJsonb(value) : NULL;
}

/* The JsonbValues of an array. */
List *
json_elements(Jsonb *array)
{
	List *elements = NIL;

	for (uint32 i = 0; array != NULL && i < JB_ROOT_COUNT(array); i++)
		elements = lappend(elements, getIthJsonbValueFromContainer(&array->root, i));
	return elements;
}

List *
json_keys(Jsonb *object)
{
	JsonbIterator *iterator = object ? JsonbIteratorInit(&object->root) : NULL;
	JsonbIteratorToken token;
	JsonbValue value;
	List *keys = NIL;

	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
		if (token == WJB_KEY)
			keys = lappend(keys, json_scalar_text(&value));
	return keys;
}

static JsonbValue
string_value(const char *text)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {.len = (int) strlen(text), .val = pstrdup(text)}};
}

Jsonb *
json_merge(Jsonb *object, Jsonb *overrides)
{
	if (object == NULL || overrides == NULL)
		return object ? object : overrides;
	return DatumGetJsonbP(DirectFunctionCall2(jsonb_concat, JsonbPGetDatum(object),
											  JsonbPGetDatum(overrides)));
}

static Jsonb *
json_with(Jsonb *object, const char *key, JsonbValue *value)
{
	JsonbParseState *state = NULL;
	JsonbValue name = string_value(key);

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	pushJsonbValue(&state, WJB_KEY, &name);
	pushJsonbValue(&state, WJB_VALUE, value);
	return json_merge(object,
					  JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL)));
}

/* A NULL value adds nothing. */
Jsonb *
json_with_text(Jsonb *object, const char *key, const char *value)
{
	JsonbValue string;

	if (value == NULL)
		return object;
	string = string_value(value);
	return json_with(object, key, &string);
}

Jsonb *
json_without(Jsonb *object, const char *key)
{
	return DatumGetJsonbP(DirectFunctionCall2(jsonb_delete, JsonbPGetDatum(object),
											  CStringGetTextDatum(key)));
}

/* As to_jsonb() does it, which learns its argument's type from the call. */
Jsonb *
json_from_datum(Datum value, Oid type)
{
	FmgrInfo function;

	fmgr_info(F_TO_JSONB, &function);
	fmgr_info_set_expr(
		(Node *) makeFuncExpr(F_TO_JSONB, JSONBOID,
							  list_make1(makeNullConst(type, -1, InvalidOid)), InvalidOid,
							  InvalidOid, COERCE_EXPLICIT_CALL),
		&function);
	return DatumGetJsonbP(FunctionCall1(&function, value));
}

Jsonb *
json_with_json(Jsonb *object, const char *key, Jsonb *value)
{
	JsonbValue nested;

	if (!JsonbExtractScalar(&value->root, &nested))
		JsonbToJsonbValue(value, &nested);
	return json_with(object, key, &nested);
}
