/* Holds a pod's namespaces, as Kubernetes' own pause container does. */
#include <unistd.h>

int main(void) {
    for (;;) pause();
}
