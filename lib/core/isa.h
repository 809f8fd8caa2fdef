/* Two ways to give one source each processor's vector width.
 *
 * QG_CLONES, on a static function with plain loops, lets the loader choose.
 *
 * A file NAME.isa.c is compiled once for each qg_isa, for kernels that need vector types or intrinsics. It
 * defines QG_FOR_THIS_ISA(symbol), a header declares the copies with QG_DECLARE_FOR_EACH_ISA(type, symbol),
 * and callers take QG_CHOOSE_FOR_ISA(context->isa, symbol). Tests lower context->isa to compare the copies.
 */
#ifndef QG_CORE_ISA_H
#define QG_CORE_ISA_H

typedef enum { QG_ISA_PORTABLE, QG_ISA_AVX2, QG_ISA_AVX512 } qg_isa;

#define QG_JOIN_EXPANDED(symbol, suffix) symbol##_##suffix
#define QG_JOIN(symbol, suffix) QG_JOIN_EXPANDED(symbol, suffix)
#define QG_FOR_THIS_ISA(symbol) QG_JOIN(symbol, QG_ISA_SUFFIX)

#ifdef __x86_64__
#define QG_DECLARE_FOR_EACH_ISA(type, symbol) extern type symbol##_portable, symbol##_avx2, symbol##_avx512
#define QG_CHOOSE_FOR_ISA(isa, symbol)                                                                       \
    ((isa) == QG_ISA_AVX512 ? &symbol##_avx512 : (isa) == QG_ISA_AVX2 ? &symbol##_avx2 : &symbol##_portable)
#else
#define QG_DECLARE_FOR_EACH_ISA(type, symbol) extern type symbol##_portable
#define QG_CHOOSE_FOR_ISA(isa, symbol) ((void)(isa), &symbol##_portable)
#endif

#if !defined(__x86_64__) || defined(__SANITIZE_ADDRESS__)
#define QG_CLONES
#elif defined(__clang__) || __GNUC__ < 12
#define QG_CLONES __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define QG_CLONES __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#endif

#endif
