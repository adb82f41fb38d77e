/* Replays episodes through an exported policy on QEMU's mps2-an386 board, a Cortex-M4F.
 * It prints numbers in hexadecimal, one a line. cortex_m4.py builds it and reads them. */
#include <stdint.h>
#include <string.h>

#include "episodes.h"
#include "policy.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_VALUE REGISTER(0x40000004)
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define RESET_CONTROL REGISTER(0xE000ED0C)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

#define STACK_TOP 0x20400000
#define PAINTED_WORDS 65536
#define PAINT 0xC0FFEE11

static float state[POLICY_STATE_SIZE + 1], action[POLICY_ACTION_SIZE];

static void print(uint32_t number)
{
    for (int shift = 28; shift >= -4; shift -= 4) {
        while (UART_STATE & 1) {}
        UART_DATA = shift < 0 ? '\n' : "0123456789abcdef"[number >> shift & 15];
    }
}

/* The timer counts down. Under -icount, each instruction takes the same time. */
static uint32_t ticks(void)
{
    const uint32_t passed = UINT32_MAX - TIMER_VALUE;
    TIMER_VALUE = UINT32_MAX;
    return passed;
}

__attribute__((noinline)) static void replay(void)
{
    /* A loop of known length gives the ticks of one instruction. */
    uint32_t left = KNOWN_INSTRUCTIONS / 2;
    ticks();
    __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(left) : : "cc");
    print(ticks());

    volatile uint32_t *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (int i = 1; i <= PAINTED_WORDS; i++) {
        stack[-i] = PAINT;
    }
    for (int t = 0; t < STEPS; t++) {
        if (firsts[t]) {
            memset(state, 0, sizeof state);
        }
        ticks();
        policy_step(observations + t * POLICY_OBSERVATION_SIZE, state, intervals[t], action);
        print(ticks());
        for (int i = 0; i < POLICY_ACTION_SIZE; i++) {
            uint32_t bits;
            memcpy(&bits, action + i, sizeof bits);
            print(bits);
        }
    }
    uint32_t deepest = PAINTED_WORDS;
    while (stack[-(int)deepest] == PAINT) {
        deepest--;
    }
    print(4 * deepest);
}

/* With -no-reboot, a reset ends QEMU. A fault comes here too, and leaves the output short. */
static void stop(void)
{
    RESET_CONTROL = 0x05FA0004;
    for (;;) {}
}

/* QEMU has already loaded every section where it belongs. */
void start(void)
{
    COPROCESSOR_ACCESS = 0xF << 20;
    __asm__ volatile("dsb\n isb" : : : "memory");
    UART_CONTROL = TIMER_CONTROL = 1;
    TIMER_VALUE = UINT32_MAX;
    replay();
    stop();
}

__attribute__((section(".vectors"), used))
static void (*const vectors[])(void) = {(void (*)(void))STACK_TOP, start, stop, stop};
