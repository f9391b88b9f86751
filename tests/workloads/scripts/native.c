/* An extension for the language that -DPYTHON, -DRUBY or -DPERL names. One function leaks, and the
 * other calls back into the script. */
#if defined PYTHON
#include <Python.h>

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#elif defined RUBY
#include <ruby.h>
#else
#include <EXTERN.h>
#include <perl.h>

#include <XSUB.h>
#endif

static void *volatile last;

__attribute__((noipa)) static void lose_buffer(void) {
    last = memset(malloc(40000), 1, 40000); /* the leak */
}

#if defined PYTHON

static PyObject *leak(PyObject *, PyObject *) {
    lose_buffer();
    Py_RETURN_NONE;
}

static PyObject *lose_reference(PyObject *, PyObject *) {
    static long number = 1000;
    last = PyUnicode_FromFormat("key %ld", number++); /* the lost reference */
    Py_RETURN_NONE;
}

static PyObject *take_reference(PyObject *, PyObject *object) {
    Py_INCREF(object);
    Py_RETURN_NONE;
}

/* As a debugger would. */
static PyObject *take_debug_registers(PyObject *, PyObject *) {
    static long unwritten;
    struct perf_event_attr watch = {.type = PERF_TYPE_BREAKPOINT, .size = sizeof watch,
                                    .bp_type = HW_BREAKPOINT_W, .bp_addr = (long)&unwritten,
                                    .bp_len = sizeof unwritten, .exclude_kernel = 1};
    while (syscall(SYS_perf_event_open, &watch, 0, -1, -1, 0) >= 0) {}
    Py_RETURN_NONE;
}

static PyObject *call_back(PyObject *, PyObject *function) {
    Py_XDECREF(PyObject_CallObject(function, NULL));
    Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit_native(void) {
    static PyMethodDef methods[] = {
        {"leak", leak, METH_NOARGS, NULL},
        {"lose_reference", lose_reference, METH_NOARGS, NULL},
        {"take_reference", take_reference, METH_O, NULL},
        {"take_debug_registers", take_debug_registers, METH_NOARGS, NULL},
        {"call_back", call_back, METH_O, NULL},
        {0}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = methods};
    return PyModule_Create(&module);
}

#elif defined RUBY

static VALUE leak(VALUE self) {
    lose_buffer();
    return self;
}

static VALUE call_back(VALUE self) {
    rb_yield(Qnil);
    return self;
}

void Init_native(void) {
    VALUE module = rb_define_module("Native");
    rb_define_module_function(module, "leak", leak, 0);
    rb_define_module_function(module, "call_back", call_back, 0);
}

#else

XS_INTERNAL(leak) {
    dXSARGS;
    PERL_UNUSED_VAR(items);
    lose_buffer();
    XSRETURN_EMPTY;
}

XS_INTERNAL(call_back) {
    dXSARGS;
    PERL_UNUSED_VAR(items);
    PUSHMARK(SP);
    call_sv(ST(0), G_DISCARD | G_NOARGS);
    XSRETURN_EMPTY;
}

XS_EXTERNAL(boot_native) {
    dXSARGS;
    PERL_UNUSED_VAR(items);
    newXS("Native::leak", leak, __FILE__);
    newXS("Native::call_back", call_back, __FILE__);
    XSRETURN_YES;
}

#endif
