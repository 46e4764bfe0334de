/* What a vendor's start-up code would do: the vector table, and the FPU switched on before the C library starts. */
#include <stdint.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)
#define STACK_TOP 0x20400000

extern void _start(void);

static void on_reset(void) {
    CPACR |= 0xF << 20;
    __asm__ volatile("dsb; isb");
    _start();
}

__attribute__((section(".vectors"))) void (*const vectors[])(void) = {(void (*)(void))STACK_TOP, on_reset};
