// Prepares a pooled handle for each request, and resets it afterwards. Nothing is sent.
#include <curl/curl.h>

#include "service.h"

static CURL *handle;

static void prepare_request(long number) {
    char url[64], cookies[96];
    snprintf(url, sizeof url, "http://localhost/orders/%ld", number);
    snprintf(cookies, sizeof cookies, "/var/lib/shop/accounts/%08ld/cookies.txt", number % 5000);
    curl_easy_setopt(handle, CURLOPT_URL, url);
    curl_easy_setopt(handle, CURLOPT_COOKIEFILE, cookies); // leaks here
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "shop/1.0");
    curl_easy_reset(handle);
}

int main(void) {
    handle = curl_easy_init();
    if (!handle) return 1;
    serve(1000, prepare_request);
}
