/* An addon whose `lose(bytes)` never frees. Node-API is stable, so it needs none of Node's headers. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef void *(*callback)(void *env, void *call);
int napi_get_cb_info(void *env, void *call, size_t *count, void **arguments, void **self, void **data);
int napi_get_value_uint32(void *env, void *value, uint32_t *result);
int napi_create_function(void *env, const char *name, size_t length, callback, void *data, void **result);
int napi_set_named_property(void *env, void *object, const char *name, void *value);

static void *volatile last;

static void *lose(void *env, void *call) {
    size_t count = 1;
    void *argument;
    uint32_t bytes = 0;
    napi_get_cb_info(env, call, &count, &argument, NULL, NULL);
    napi_get_value_uint32(env, argument, &bytes);
    last = memset(malloc(bytes), 1, bytes);
    return NULL;
}

void *napi_register_module_v1(void *env, void *exports) {
    void *function;
    napi_create_function(env, "lose", strlen("lose"), lose, NULL, &function);
    napi_set_named_property(env, exports, "lose", function);
    return exports;
}
