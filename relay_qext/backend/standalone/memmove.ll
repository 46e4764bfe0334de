; LLVM turns a loop that shifts a tensor into a call of memmove. A microcontroller's object brings its own.
; It moves words while four bytes are left, and then bytes: upwards if the destination is the lower, else downwards.
define internal i8* @memmove(i8* %to, i8* %from, i32 %size) {
entry:
  %upwards = icmp ult i8* %to, %from
  br label %next

next:
  %left = phi i32 [ %size, %entry ], [ %left.word, %word ], [ %left.byte, %byte ]
  %done = sub i32 %size, %left
  %has.word = icmp uge i32 %left, 4
  br i1 %has.word, label %word, label %tail

word:
  %left.word = sub i32 %left, 4
  %word.offset = select i1 %upwards, i32 %done, i32 %left.word
  %word.from.bytes = getelementptr i8, i8* %from, i32 %word.offset
  %word.to.bytes = getelementptr i8, i8* %to, i32 %word.offset
  %word.from = bitcast i8* %word.from.bytes to i32*
  %word.to = bitcast i8* %word.to.bytes to i32*
  %word.value = load i32, i32* %word.from, align 1
  store i32 %word.value, i32* %word.to, align 1
  br label %next

tail:
  %has.byte = icmp ne i32 %left, 0
  br i1 %has.byte, label %byte, label %end

byte:
  %left.byte = sub i32 %left, 1
  %byte.offset = select i1 %upwards, i32 %done, i32 %left.byte
  %byte.from = getelementptr i8, i8* %from, i32 %byte.offset
  %byte.to = getelementptr i8, i8* %to, i32 %byte.offset
  %byte.value = load i8, i8* %byte.from
  store i8 %byte.value, i8* %byte.to
  br label %next

end:
  ret i8* %to
}
